#include "checkpoint/builtin_shapes.h"

namespace yoke {
namespace {

constexpr std::string_view kQwen3 = R"({
  "model_type": "qwen3", "dtype": "bfloat16", "vocab_size": 151936, "tie_word_embeddings": true,
  "num_hidden_layers": 28, "hidden_size": 1024, "intermediate_size": 3072,
  "num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128,
  "max_position_embeddings": 40960, "rope_theta": 1e6, "rms_norm_eps": 1e-6})";

constexpr std::string_view kQwen38 = R"({
  "model_type": "qwen3_5", "dtype": "bfloat16", "tie_word_embeddings": false,
  "text_config": {
    "model_type": "qwen3_5_text", "vocab_size": 248320, "tie_word_embeddings": false,
    "num_hidden_layers": 64, "full_attention_interval": 4, "hidden_size": 5120, "intermediate_size": 17408,
    "num_attention_heads": 24, "num_key_value_heads": 4, "head_dim": 256, "attn_output_gate": true,
    "linear_num_key_heads": 16, "linear_num_value_heads": 48, "linear_key_head_dim": 128,
    "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4,
    "max_position_embeddings": 262144, "rms_norm_eps": 1e-6, "partial_rotary_factor": 0.25,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25}}})";

constexpr std::string_view kMistralMedium35 = R"({
  "model_type": "mistral3", "dtype": "bfloat16", "tie_word_embeddings": false,
  "quantization_config": {"quant_method": "fp8", "weight_block_size": null, "modules_to_not_convert": ["lm_head"]},
  "text_config": {
    "model_type": "ministral3", "vocab_size": 131072, "tie_word_embeddings": false,
    "num_hidden_layers": 88, "hidden_size": 12288, "intermediate_size": 28672,
    "num_attention_heads": 96, "num_key_value_heads": 8, "head_dim": 128, "sliding_window": null,
    "max_position_embeddings": 262144, "rms_norm_eps": 1e-5,
    "rope_parameters": {
      "rope_type": "yarn", "rope_theta": 1e6, "factor": 64, "original_max_position_embeddings": 4096,
      "beta_fast": 4, "beta_slow": 1, "mscale": 1, "mscale_all_dim": 0, "llama_4_scaling_beta": 0}}})";

constexpr std::string_view kMuseSparkOpen = R"({
  "model_type": "muse_spark", "dtype": "bfloat16",
  "quantization_config": {
    "quant_method": "modelopt", "quant_algo": "NVFP4",
    "exclude_modules": ["layers.0", "layers.61", "self_attn", "pre_expert_proj", "post_expert_proj", "lm_head"]},
  "text_config": {
    "model_type": "muse_spark_text", "vocab_size": 202048, "tie_word_embeddings": false,
    "num_hidden_layers": 62, "hidden_size": 8192, "intermediate_size": 16384,
    "num_attention_heads": 128, "num_key_value_heads": 16, "head_dim": 64, "sliding_window": 2048,
    "num_local_experts": 256, "num_experts_per_tok": 8, "num_shared_experts": 0, "routed_scaling_factor": 1,
    "moe_hidden_size": 4096, "moe_intermediate_size": 4096,
    "qk_scale_factor": 5.4730064863875, "output_multiplier": 0.17677669529663687, "final_logit_softcapping": 20,
    "residual_gate_temperature": 0.3, "rms_norm_eps": 1e-5, "post_norm_eps": 1e-8,
    "max_position_embeddings": 1048576, "rope_parameters": {"rope_type": "default", "rope_theta": 5e5}}})";

}  // namespace

std::optional<std::string> builtin_shape_config(std::string_view name) {
  if (name == "qwen3-0.6b") return std::string(kQwen3);
  if (name == "qwen3.8-27b") return std::string(kQwen38);
  if (name == "mistral-medium-3.5") return std::string(kMistralMedium35);
  if (name == "muse-spark-open") return std::string(kMuseSparkOpen);
  return std::nullopt;
}

}  // namespace yoke
