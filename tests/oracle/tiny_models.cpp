#include "oracle/tiny_models.h"

#include "checkpoint/model_source.h"
#include "checkpoint/quantize.h"

namespace yoke {

const std::vector<std::string>& tiny_configs() {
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
