#pragma once

#include <span>
#include <vector>

#include "checkpoint/convert/export_plan.h"

namespace yoke {

enum class ExpertArrangement : uint8_t {
  apart,       // experts.3.gate_proj.weight
  fused,       // experts.gate_up_proj, [experts][gate and up]
  stacked,     // experts.gate_proj.weight, [experts]
  switch_mlp,  // switch_mlp.gate_proj.weight, [experts]
};

// Gives the name, shape and matrices of each weight to write, however the source arranges its experts.
std::vector<ExportedWeight> arrange_weights(const SafetensorsFolder& files, std::span<const WeightSpec> weights,
                                            bool has_blocks, ExpertArrangement arrangement);

}  // namespace yoke
