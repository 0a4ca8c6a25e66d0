#include "models/blocks/rotation.h"
#include "models/decoder.h"
#include "models/families/families.h"

namespace yoke {
namespace {

class Mistral final : public Decoder {
 public:
  Mistral(const Config& whole_config, const WeightSource& weights) : Decoder(whole_config, weights) {
    const size_t window = config.is_null("sliding_window") ? 0 : config.count("sliding_window", 4096);
    // transformers reads layer_types only where the config is not nested.
    if (whole_config.has("text_config")) {
      set_one_window(window);
    } else {
      set_windows(window, [](size_t) { return true; });
    }
  }
};

// Ministral 3, and Mistral Medium 3.5.
class Ministral3 final : public Decoder {
 public:
  Ministral3(const Config& whole_config, const WeightSource& weights)
      : Decoder(whole_config, weights, {.head_dim = 128, .norm_epsilon = 1e-5}) {
    set_one_window(config.count("sliding_window", 0));
    const Config rope = rope_section(config);
    if (rope.keys().empty()) config.refuse("rope_parameters", "this family needs them");
    attention_settings.growth_beta = static_cast<float>(rope.number("llama_4_scaling_beta", 0));
    if (attention_settings.growth_beta != 0)
      attention_settings.growth_period = rope.count("original_max_position_embeddings");
  }
};

}  // namespace

std::unique_ptr<Model> make_mistral(const Config& config, const WeightSource& weights) {
  return std::make_unique<Mistral>(config, weights);
}

std::unique_ptr<Model> make_ministral3(const Config& config, const WeightSource& weights) {
  return std::make_unique<Ministral3>(config, weights);
}

// A vision tower beside one of the other two.
std::unique_ptr<Model> make_mistral3(const Config& config, const WeightSource& weights) {
  const Config text = config.section("text_config");
  const std::string type = text.text("model_type");
  if (type != "mistral" && type != "ministral3") text.refuse("model_type", "expected mistral or ministral3");
  return type == "mistral" ? make_mistral(config, weights) : make_ministral3(config, weights);
}

}  // namespace yoke
