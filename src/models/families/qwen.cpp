// Qwen 2, Qwen 3 and Qwen 3's expert models.
#include <algorithm>

#include "models/blocks/experts.h"
#include "models/decoder.h"
#include "models/families/families.h"

namespace yoke {
namespace {

size_t sliding_window(const Config& config) {
  const bool slides = config.flag("use_sliding_window", false) && !config.is_null("sliding_window");
  return slides ? config.count("sliding_window", 4096) : 0;
}

class Qwen2 : public Decoder {
 public:
  Qwen2(const Config& whole_config, const WeightSource& weights, const FamilyDefaults& defaults = {})
      : Decoder(whole_config, weights, defaults) {
    attention_settings.qkv_bias = true;
    set_windows(sliding_window(config),
                [&](size_t index) { return index >= config.count("max_window_layers", 28, 0); });
  }
};

class Qwen3 : public Qwen2 {
 public:
  Qwen3(const Config& whole_config, const WeightSource& weights, const FamilyDefaults& defaults = {.head_dim = 128})
      : Qwen2(whole_config, weights, defaults) {
    attention_settings.qkv_bias = attention_settings.output_bias = config.flag("attention_bias", false);
    attention_settings.qk_norm = norm_style;
  }
};

class Qwen3Moe final : public Qwen3 {
 public:
  Qwen3Moe(const Config& whole_config, const WeightSource& weights)
      : Qwen3(whole_config, weights, {}), experts_(ExpertSettings::read(config)) {
    set_one_window(sliding_window(config));
    experts_.route.normalise = config.flag("norm_topk_prob", false);
  }

 private:
  Value feed_forward(ProgramBuilder& builder, size_t index, Value in) const override {
    const bool is_dense = (index + 1) % config.count("decoder_sparse_step", 1) != 0 ||
                          std::ranges::count(config.numbers("mlp_only_layers"), static_cast<double>(index)) != 0;
    if (is_dense) return Decoder::feed_forward(builder, index, in);
    return builder.all_sum(mixture_of_experts(builder, layer_module(index) + ".mlp", in, experts_),
                           op::Cargo::expert_outputs);
  }

  ExpertSettings experts_;
};

}  // namespace

std::unique_ptr<Model> make_qwen2(const Config& config, const WeightSource& weights) {
  return std::make_unique<Qwen2>(config, weights);
}

std::unique_ptr<Model> make_qwen3(const Config& config, const WeightSource& weights) {
  return std::make_unique<Qwen3>(config, weights);
}

std::unique_ptr<Model> make_qwen3_moe(const Config& config, const WeightSource& weights) {
  return std::make_unique<Qwen3Moe>(config, weights);
}

}  // namespace yoke
