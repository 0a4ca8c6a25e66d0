#pragma once

#include <optional>
#include <string>

#include "checkpoint/config.h"
#include "models/blocks/layers.h"

namespace yoke {

struct AttentionSettings {
  size_t heads = 0, kv_heads = 0, head_dim = 0;
  bool qkv_bias = false, output_bias = false;
  size_t window = 0;  // 0 for full attention.

  // Queries and keys are normalised per head, and then rotated if the rotation has frequencies.
  std::optional<NormStyle> qk_norm;
  float query_norm_scale = 1;
  Rotation rotation;
  // Queries grow with their position, as in op::ScaleByPosition, if beta is not 0.
  float growth_beta = 0;
  size_t growth_period = 0;

  // The heads' outputs are normalised, and then multiplied by the sigmoid of a gate.
  std::optional<NormStyle> output_norm;
  enum class Gate : uint8_t {
    none,
    in_q_proj,  // For each head, q_proj has its query rows and then its gate rows.
    gate_proj,
    qkvg_proj,  // One matrix holds q_proj, k_proj, v_proj and gate_proj.
  };
  Gate gate = Gate::none;

  // The three sizes. A config without head_dim divides the hidden size among the heads, unless there is a default.
  static AttentionSettings read(const Config& config, std::optional<size_t> default_head_dim = {});
};

// Grouped-query attention, split over the team by heads.
Value attention(ProgramBuilder& builder, const std::string& module, Value in, const AttentionSettings& settings);

}  // namespace yoke
