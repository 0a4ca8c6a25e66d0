#include "models/decoder.h"
#include "models/families/families.h"

namespace yoke {
namespace {

class Llama final : public Decoder {
 public:
  Llama(const Config& whole_config, const WeightSource& weights) : Decoder(whole_config, weights) {
    attention_settings.qkv_bias = attention_settings.output_bias = config.flag("attention_bias", false);
    mlp_bias = config.flag("mlp_bias", false);
  }
};

}  // namespace

std::unique_ptr<Model> make_llama(const Config& config, const WeightSource& weights) {
  return std::make_unique<Llama>(config, weights);
}

}  // namespace yoke
