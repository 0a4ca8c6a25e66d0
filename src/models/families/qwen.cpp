#include "models/decoder.h"
#include "models/families/families.h"

namespace yoke {
namespace {

void set_qwen_windows(Decoder& model, const Config& config) {
  const bool slides = config.flag("use_sliding_window", false) && !config.is_null("sliding_window");
  model.set_windows(config, slides ? config.count("sliding_window", 4096) : 0,
                    config.count("max_window_layers", 28, 0));
}

}  // namespace

std::unique_ptr<Model> make_qwen2(const Config& config, const WeightSource& weights) {
  auto model = std::make_unique<Decoder>(config, weights);
  model->attention_settings.qkv_bias = true;
  set_qwen_windows(*model, config);
  return model;
}

std::unique_ptr<Model> make_qwen3(const Config& config, const WeightSource& weights) {
  auto model = std::make_unique<Decoder>(config, weights, 128);
  model->attention_settings.qkv_bias = model->attention_settings.output_bias = config.flag("attention_bias", false);
  model->attention_settings.qk_norm_epsilon = config.positive("rms_norm_eps", 1e-6);
  set_qwen_windows(*model, config);
  return model;
}

}  // namespace yoke
