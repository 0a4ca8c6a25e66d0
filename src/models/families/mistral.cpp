#include "models/decoder.h"
#include "models/families/families.h"

namespace yoke {

std::unique_ptr<Model> make_mistral(const Config& config, const WeightSource& weights) {
  auto model = std::make_unique<Decoder>(config, weights);
  model->set_windows(config, config.is_null("sliding_window") ? 0 : config.count("sliding_window", 4096), 0);
  return model;
}

}  // namespace yoke
