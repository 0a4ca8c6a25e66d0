#pragma once

#include <memory>
#include <string>
#include <vector>

#include "models/model.h"

namespace yoke {

// Configs of every family, with sizes that divide badly. Between them they use every feature.
std::vector<std::string> tiny_configs();
// Those of them that have only attention and MLP layers.
const std::vector<std::string>& tiny_dense_configs();

// A config with random weights.
struct RandomModel {
  // `quantization` is as --quantize spells it, or empty.
  explicit RandomModel(const std::string& config_text, const std::string& quantization = "");

  Program program(const Share& share) const { return build_program(*model, *weights, share); }
  Program whole_program() const { return build_checked_program(*model, *weights); }

  std::shared_ptr<const WeightSource> weights;
  std::unique_ptr<Model> model;
};

}  // namespace yoke
