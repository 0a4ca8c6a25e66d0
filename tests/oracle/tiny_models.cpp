#include "oracle/tiny_models.h"

#include "checkpoint/model_source.h"
#include "checkpoint/quantize.h"

namespace yoke {

const std::vector<std::string>& tiny_dense_configs() {
  static const std::vector<std::string> kConfigs = {
      R"({"model_type": "llama", "vocab_size": 131, "num_hidden_layers": 3, "hidden_size": 48, "dtype": "float16",
          "intermediate_size": 112, "num_attention_heads": 6, "num_key_value_heads": 2, "attention_bias": true,
          "mlp_bias": true, "max_position_embeddings": 512, "rope_scaling": {"rope_type": "llama3", "factor": 8,
          "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 64}})",
      R"({"model_type": "mistral", "vocab_size": 97, "num_hidden_layers": 2, "hidden_size": 32,
          "intermediate_size": 75, "num_attention_heads": 5, "num_key_value_heads": 1, "head_dim": 16,
          "sliding_window": 20, "max_position_embeddings": 512})",
      R"({"model_type": "qwen2", "vocab_size": 150, "num_hidden_layers": 4, "hidden_size": 42, "dtype": "float32",
          "intermediate_size": 32, "num_attention_heads": 7, "use_sliding_window": true, "sliding_window": 70,
          "max_window_layers": 2, "max_position_embeddings": 512})",
      R"({"model_type": "qwen3", "vocab_size": 211, "num_hidden_layers": 3, "hidden_size": 64,
          "intermediate_size": 144, "num_attention_heads": 6, "num_key_value_heads": 3, "head_dim": 24,
          "tie_word_embeddings": true, "max_position_embeddings": 128,
          "rope_scaling": {"rope_type": "yarn", "factor": 4}})",
  };
  return kConfigs;
}

// Tokens choose all of the experts, so that rounding cannot change a route and the fast path can be compared too.
// A delta head's output can cancel to nearly nothing, and a large epsilon keeps its norm from magnifying the rounding.
std::vector<std::string> tiny_configs() {
  std::vector<std::string> configs = {
      R"({"model_type": "ministral3", "vocab_size": 99, "num_hidden_layers": 2, "hidden_size": 32, "head_dim": 16,
          "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512,
          "rope_parameters": {"rope_type": "yarn", "factor": 8, "original_max_position_embeddings": 64,
          "llama_4_scaling_beta": 0.3}})",
      R"({"model_type": "qwen3_moe", "vocab_size": 101, "num_hidden_layers": 3, "hidden_size": 48,
          "intermediate_size": 64, "moe_intermediate_size": 48, "num_experts": 3, "num_experts_per_tok": 3,
          "mlp_only_layers": [1], "num_attention_heads": 3, "max_position_embeddings": 512})",
      R"({"model_type": "qwen3_5_text", "vocab_size": 103, "num_hidden_layers": 3, "full_attention_interval": 2,
          "hidden_size": 48, "intermediate_size": 80, "num_attention_heads": 4, "num_key_value_heads": 2,
          "head_dim": 24, "linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_key_head_dim": 20,
          "linear_value_head_dim": 24, "linear_conv_kernel_dim": 4, "max_position_embeddings": 512,
          "rms_norm_eps": 0.01})",
      R"({"model_type": "qwen3_5_moe_text", "vocab_size": 107, "num_hidden_layers": 2, "full_attention_interval": 2,
          "hidden_size": 32, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 48, "num_experts": 2,
          "num_experts_per_tok": 2, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16,
          "linear_num_key_heads": 3, "linear_num_value_heads": 3, "linear_key_head_dim": 16,
          "linear_value_head_dim": 32, "linear_conv_kernel_dim": 3, "max_position_embeddings": 512,
          "rms_norm_eps": 0.01})",
      R"({"model_type": "muse_spark_text", "vocab_size": 109, "num_hidden_layers": 2, "hidden_size": 48,
          "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 16, "sliding_window": 30,
          "qk_scale_factor": 1.5, "moe_hidden_size": 32, "moe_intermediate_size": 48, "num_local_experts": 3,
          "num_experts_per_tok": 3, "max_position_embeddings": 512})",
  };
  configs.insert(configs.begin(), tiny_dense_configs().begin(), tiny_dense_configs().end());
  return configs;
}

RandomModel::RandomModel(const std::string& config_text, const std::string& quantization) {
  ModelSource source{
      .config_name = "config.json", .config_text = config_text, .random_weights = true, .quantization = quantization};
  weights = source.open_original_weights();
  model = make_model(source.config(), *weights);
  if (quantization.empty()) return;
  source.magnitudes = measure_magnitudes(*weights, whole_program().weight_specs(), parse_quantization(quantization));
  weights = source.with_quantization(weights);
}

}  // namespace yoke
