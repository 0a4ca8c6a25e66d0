#pragma once

#include <string>
#include <vector>

#include "models/blocks/attention.h"
#include "models/model.h"

namespace yoke {

// What the families share: the embedding and the output matrix, split by vocabulary, around layers of the form
// stream += mixer(norm(stream)); stream += feed_forward(norm(stream)). As it stands it is Llama's architecture.
class Decoder : public Model {
 public:
  Decoder(const Config& config, const WeightSource& weights, std::optional<size_t> default_head_dim = {});

  const ModelShape& shape() const override { return shape_; }
  Value embed(ProgramBuilder& builder) const override;
  Value layer(ProgramBuilder& builder, size_t index, Value stream) const override;
  Value logits(ProgramBuilder& builder, Value stream) const override;
  bool ignores_tensor(std::string_view name) const override;

  // Gives `window` to the layers that the config's layer_types call sliding or, without that list, to those from
  // `first_sliding` on.
  void set_windows(const Config& config, size_t window, size_t first_sliding);

  AttentionSettings attention_settings;
  bool mlp_bias = false;

 protected:
  // `module` is the layer's, such as "model.layers.3".
  virtual Value mixer(ProgramBuilder& builder, const std::string& module, size_t index, Value in) const;
  virtual Value feed_forward(ProgramBuilder& builder, const std::string& module, size_t index, Value in) const;

 private:
  MatrixId vocabulary_matrix(ProgramBuilder& builder, const std::string& name) const;

  ModelShape shape_;
  std::string prefix_, embedding_name_, head_name_;
  size_t intermediate_;
  float epsilon_;
  std::vector<size_t> windows_;  // For each layer; 0 for full attention.
};

}  // namespace yoke
