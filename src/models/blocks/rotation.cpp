#include "models/blocks/rotation.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace yoke {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

const char* type_key(const Config& rope) { return rope.has("rope_type") ? "rope_type" : "type"; }

double original_context(const Config& config, const Config& rope) {
  constexpr const char* kKey = "original_max_position_embeddings";
  return static_cast<double>(config.count(kKey, rope.count(kKey, config.count("max_position_embeddings"))));
}

// Each frequency is divided by `factor` to the degree that `stretch` gives it, from 0 to 1.
void stretch_frequencies(Rotation& rotation, double factor, const auto& stretch) {
  for (size_t i = 0; i < rotation.frequencies.size(); ++i) {
    const double frequency = rotation.frequencies[i], degree = std::clamp(stretch(i, frequency), 0.0, 1.0);
    rotation.frequencies[i] = static_cast<float>(frequency * (1 - degree) + frequency / factor * degree);
  }
}

void apply_llama3(Rotation& rotation, const Config& rope, double original) {
  const double low = rope.positive("low_freq_factor"), high = rope.positive("high_freq_factor");
  if (high <= low) rope.refuse("high_freq_factor", "it must exceed low_freq_factor");
  stretch_frequencies(rotation, rope.positive("factor"),
                      [&](size_t, double frequency) { return (high - original * frequency / kTurn) / (high - low); });
}

void apply_yarn(Rotation& rotation, const Config& rope, double original, double theta) {
  const double factor = rope.positive("factor"), dimensions = 2.0 * static_cast<double>(rotation.frequencies.size());
  const auto pair_that_turns = [&](double turns) {
    return dimensions * std::log(original / (turns * kTurn)) / (2 * std::log(theta));
  };
  double low = pair_that_turns(rope.positive("beta_fast", 32)), high = pair_that_turns(rope.positive("beta_slow", 1));
  if (rope.flag("truncate", true)) low = std::floor(low), high = std::ceil(high);
  low = std::max(low, 0.0), high = std::min(high, dimensions - 1);
  if (high == low) high += 0.001;
  stretch_frequencies(rotation, factor,
                      [&](size_t i, double) { return (static_cast<double>(i) - low) / (high - low); });

  const auto magnitude = [&](double mscale) { return factor <= 1 ? 1 : 1 + 0.1 * mscale * std::log(factor); };
  const double mscale = rope.number("mscale", 0), mscale_all = rope.number("mscale_all_dim", 0);
  const double implied = mscale != 0 && mscale_all != 0 ? magnitude(mscale) / magnitude(mscale_all) : magnitude(1);
  rotation.amplitude = static_cast<float>(rope.positive("attention_factor", implied));
}

}  // namespace

Config rope_section(const Config& config) {
  return config.section(config.section("rope_scaling").keys().empty() ? "rope_parameters" : "rope_scaling");
}

Rotation read_rotation(const Config& config, size_t dimensions, double default_theta) {
  const Config rope = rope_section(config);
  for (const std::string& key : rope.keys()) {
    if (rope.has_section(key)) rope.refuse(key, "yoke does not implement rotations that differ by layer type");
  }
  const double theta = rope.positive("rope_theta", config.positive("rope_theta", default_theta));
  Rotation rotation;
  for (size_t i = 0; i < dimensions; i += 2) {  // In FP32 like the reference: far positions magnify the last bit.
    const float exponent = static_cast<float>(i) / static_cast<float>(dimensions);
    rotation.frequencies.push_back(1 / std::pow(static_cast<float>(theta), exponent));
  }
  const std::string type = rope.text(type_key(rope), "default");
  if (type == "linear") {
    stretch_frequencies(rotation, rope.positive("factor"), [](size_t, double) { return 1.0; });
  } else if (type == "llama3") {
    apply_llama3(rotation, rope, original_context(config, rope));
  } else if (type == "yarn") {
    apply_yarn(rotation, rope, original_context(config, rope), theta);
  } else if (type != "default") {
    rope.refuse(type_key(rope), "yoke implements default, linear, llama3 and yarn");
  }
  const auto is_finite = [](float value) { return std::isfinite(value); };
  if (!is_finite(rotation.amplitude) || !std::ranges::all_of(rotation.frequencies, is_finite)) {
    rope.refuse(type_key(rope), "with this rope_theta and these factors, its rotation is not finite");
  }
  return rotation;
}

size_t read_context(const Config& config) {
  const size_t context = config.count("max_position_embeddings");
  const Config rope = rope_section(config);
  if (rope.text(type_key(rope), "default") != "yarn") return context;
  const double stretched = std::min(original_context(config, rope) * rope.positive("factor"), 0x1p30);
  return std::max(context, static_cast<size_t>(stretched));
}

}  // namespace yoke
