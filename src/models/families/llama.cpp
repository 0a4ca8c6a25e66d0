#include "models/decoder.h"
#include "models/families/families.h"

namespace yoke {

std::unique_ptr<Model> make_llama(const Config& config, const WeightSource& weights) {
  auto model = std::make_unique<Decoder>(config, weights);
  model->attention_settings.qkv_bias = model->attention_settings.output_bias = config.flag("attention_bias", false);
  model->mlp_bias = config.flag("mlp_bias", false);
  return model;
}

}  // namespace yoke
