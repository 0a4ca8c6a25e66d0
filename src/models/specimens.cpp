#include "models/specimens.h"

#include <array>
#include <string_view>

#include "base/error.h"

namespace yoke {
namespace {

struct Trait {
  std::string_view name, settings;
};

// Every width splits in two at whole groups of 128. Metal has other kernels for rows in multiples of 512, as real
// models' are.
constexpr std::string_view kCommon = R"(
    "vocab_size": 512, "num_hidden_layers": 2, "hidden_size": 128, "intermediate_size": 512, "head_dim": 64,
    "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512)";

constexpr Trait kMixed = {"qwen3_moe", R"("model_type": "qwen3_moe", "mlp_only_layers": [0], "num_experts": 4,
    "num_experts_per_tok": 2, "moe_intermediate_size": 512)"};

// A delta head's output can cancel to nearly nothing, and a large epsilon keeps its norm from magnifying the rounding.
// Sixteen such heads are the fewest for which MLX has a Metal kernel.
constexpr std::array kSpecimens = {
    Trait{"llama", R"("model_type": "llama", "attention_bias": true, "mlp_bias": true, "rope_scaling": {
        "rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
        "original_max_position_embeddings": 64})"},
    Trait{"mistral", R"("model_type": "mistral", "sliding_window": 40)"},
    Trait{"ministral3", R"("model_type": "ministral3", "rope_parameters": {"rope_type": "yarn", "factor": 8,
        "original_max_position_embeddings": 64, "llama_4_scaling_beta": 0.3})"},
    Trait{"qwen2",
          R"("model_type": "qwen2", "use_sliding_window": true, "sliding_window": 70, "max_window_layers": 1)"},
    Trait{"qwen3", R"("model_type": "qwen3", "tie_word_embeddings": true)"},
    kMixed,
    Trait{"qwen3_5", R"("model_type": "qwen3_5_text", "full_attention_interval": 2, "rms_norm_eps": 0.01,
        "linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 128,
        "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4)"},
    Trait{"qwen3_5_moe", R"("model_type": "qwen3_5_moe_text", "full_attention_interval": 2, "rms_norm_eps": 0.01,
        "linear_num_key_heads": 16, "linear_num_value_heads": 16, "linear_key_head_dim": 128,
        "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4, "num_experts": 4, "num_experts_per_tok": 2,
        "moe_intermediate_size": 128, "shared_expert_intermediate_size": 128)"},
    Trait{"muse_spark", R"("model_type": "muse_spark_text", "sliding_window": 40, "qk_scale_factor": 1.5,
        "moe_hidden_size": 64, "moe_intermediate_size": 128, "num_local_experts": 4, "num_experts_per_tok": 2)"},
};

constexpr std::array kFormats = {
    Trait{"f16", R"("dtype": "float16")"},
    Trait{"f32", R"("dtype": "float32")"},
    Trait{"fp8", R"("quantization_config": {"quant_method": "fp8", "weight_block_size": null})"},
    Trait{"fp8-block", R"("quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]})"},
    Trait{"mxfp8", R"("quantization": {"mode": "mxfp8", "bits": 8})"},
    Trait{"nvfp4", R"("quantization": {"mode": "nvfp4", "bits": 4})"},
    Trait{"mxfp4", R"("quantization": {"mode": "mxfp4", "bits": 4})"},
    Trait{"affine2", R"("quantization": {"bits": 2, "group_size": 32})"},
    Trait{"affine3", R"("quantization": {"bits": 3, "group_size": 64})"},
    Trait{"affine4", R"("quantization": {"bits": 4, "group_size": 64})"},
    Trait{"affine5", R"("quantization": {"bits": 5, "group_size": 32})"},
    Trait{"affine6", R"("quantization": {"bits": 6, "group_size": 128})"},
    Trait{"affine8", R"("quantization": {"bits": 8, "group_size": 64})"},
};

Specimen make_specimen(const Trait& family, const Trait& format) {
  return {std::string(family.name),
          std::string(format.name),
          {.config_name = fmt::format("the built-in {}", family.name),
           .config_text = fmt::format("{{{}, {}, {}}}", kCommon, family.settings, format.settings),
           .random_weights = true}};
}

}  // namespace

std::vector<Specimen> make_specimens() {
  std::vector<Specimen> specimens;
  specimens.reserve(kSpecimens.size() + kFormats.size());
  for (const Trait& family : kSpecimens) specimens.push_back(make_specimen(family, {"bf16", R"("dtype": "bfloat16")"}));
  for (const Trait& format : kFormats) specimens.push_back(make_specimen(kMixed, format));
  return specimens;
}

}  // namespace yoke
