#pragma once

#include <optional>
#include <string>

#include "checkpoint/config.h"
#include "program/builder.h"

namespace yoke {

struct AttentionSettings {
  size_t heads = 0, kv_heads = 0, head_dim = 0;
  bool qkv_bias = false, output_bias = false;
  std::optional<float> qk_norm_epsilon;  // Queries and keys are normalised per head, before the rotation.
  Rotation rotation;
  size_t window = 0;  // 0 for full attention.

  // The three sizes. A config without head_dim divides the hidden size among the heads, unless there is a default.
  static AttentionSettings read(const Config& config, std::optional<size_t> default_head_dim = {});
};

// Grouped-query attention, split over the team by heads. Query heads follow their KV head, and a KV head is repeated
// when ranks outnumber them.
Value attention(ProgramBuilder& builder, const std::string& module, Value in, const AttentionSettings& settings);

}  // namespace yoke
