#include "checkpoint/builtin_shapes.h"

namespace yoke {
namespace {

constexpr std::string_view kQwen3 = R"({
  "model_type": "qwen3", "dtype": "bfloat16", "vocab_size": 151936, "tie_word_embeddings": true,
  "num_hidden_layers": 28, "hidden_size": 1024, "intermediate_size": 3072,
  "num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128,
  "max_position_embeddings": 40960, "rope_theta": 1e6, "rms_norm_eps": 1e-6})";

}  // namespace

std::optional<std::string> builtin_shape_config(std::string_view name) {
  if (name == "qwen3-0.6b") return std::string(kQwen3);
  return std::nullopt;
}

}  // namespace yoke
