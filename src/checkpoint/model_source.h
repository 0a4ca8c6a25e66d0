#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "checkpoint/config.h"
#include "checkpoint/hub/hub.h"
#include "checkpoint/quantized_weights.h"
#include "checkpoint/weight_source.h"

namespace yoke {

// Plain data from which the head and every rank open the same model.
struct ModelSource {
  std::string folder;  // Empty for a built-in shape or a bare config file.
  std::string config_name, config_text;
  bool random_weights = false;
  std::string quantization;  // As --quantize spells it, or empty.
  Magnitudes magnitudes;
  // Of a draft model, if there is one. Its weights join the model's, and are random or quantised if those are.
  std::string draft_folder, draft_config_name, draft_config_text;

  void fields(auto& visit) {
    visit(folder, config_name, config_text, random_weights, quantization, magnitudes, draft_folder, draft_config_name,
          draft_config_text);
  }

  Config config() const { return Config::parse(config_text, config_name); }
  bool has_draft() const { return !draft_config_text.empty(); }
  // The draft model, as a model of its own.
  ModelSource draft() const { return {draft_folder, draft_config_name, draft_config_text, random_weights}; }
  void set_draft(const ModelSource& model);
  // The weights as stored or generated.
  std::unique_ptr<WeightSource> open_original_weights() const;
  // The weights to run: `original`, quantised if that was asked for.
  std::shared_ptr<const WeightSource> with_quantization(std::shared_ptr<const WeightSource> original) const;
  // What another machine can be told. It names no file, and gives the same random weights.
  ModelSource without_paths() const;
  // The end-of-sequence ids of generation_config.json and config.json.
  std::vector<TokenId> stop_tokens() const;
};

// Resolves --model, downloading what is needed: a folder or a hub id, and with random weights also a config file or
// a built-in shape.
ModelSource locate_model(std::string_view model, bool random_weights, ModelFiles files = ModelFiles::everything);

}  // namespace yoke
