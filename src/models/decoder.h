#pragma once

#include <functional>
#include <string>
#include <vector>

#include "models/blocks/attention.h"
#include "models/model.h"

namespace yoke {

// The part of a config that describes the language model. Multimodal checkpoints nest it.
Config text_config(const Config& config);

// What transformers assumes for a family when its config is silent.
struct FamilyDefaults {
  std::optional<size_t> head_dim;  // Without one, the hidden size is divided among the heads.
  double norm_epsilon = 1e-6, rope_theta = 10000;
  std::optional<double> rotary_fraction;  // Without one, whole heads rotate.
};

// What the families share: the embedding and the output matrix, split by vocabulary, around layers of the form
// stream += mixer(norm(stream)); stream += feed_forward(norm(stream)). As it stands it is Llama's architecture.
class Decoder : public Model {
 public:
  const ModelShape& shape() const override { return shape_; }
  Value embed(ProgramBuilder& builder) const override;
  Value layer(ProgramBuilder& builder, size_t index, Value stream) const override;
  Value logits(ProgramBuilder& builder, Value stream) const override;
  bool ignores_tensor(std::string_view name) const override;

 protected:
  Decoder(const Config& whole_config, const WeightSource& weights, const FamilyDefaults& defaults = {});

  // Both give the sum over the team.
  virtual Value mixer(ProgramBuilder& builder, size_t index, Value in) const;
  virtual Value feed_forward(ProgramBuilder& builder, size_t index, Value in) const;

  // The two halves of logits().
  Value final_norm(ProgramBuilder& builder, Value stream) const;
  Value output_matrix(ProgramBuilder& builder, Value normalised) const;

  // Such as "model.layers.3". The layer after the last is a prediction head's.
  std::string layer_module(size_t index) const;
  // For each layer, whether the list `key` calls it `kind` rather than `other_kind`; without the list, `by_default`.
  std::vector<bool> layers_of_kind(const char* key, const char* kind, const char* other_kind,
                                   const std::function<bool(size_t)>& by_default) const;
  // Gives `window` to the layers that layer_types calls sliding or, without that list, that `by_default` does.
  void set_windows(size_t window, const std::function<bool(size_t)>& by_default);
  // For families whose layers are all alike. transformers ignores a layer_types that says otherwise, and mlx-lm may
  // not.
  void set_one_window(size_t window);

  const Config config;
  AttentionSettings attention_settings;
  NormStyle norm_style;
  bool mlp_bias = false;
  std::vector<size_t> windows;  // For each layer; 0 for full attention.

 private:
  MatrixId vocabulary_matrix(ProgramBuilder& builder, const std::string& name) const;

  ModelShape shape_;
  std::string prefix_, embedding_name_, head_name_;
};

}  // namespace yoke
