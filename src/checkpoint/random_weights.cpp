#include "checkpoint/random_weights.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <mutex>
#include <unordered_map>

#include "base/floats.h"
#include "base/hash.h"
#include "checkpoint/dialects/quantization_config.h"

namespace yoke {
namespace {

template <class Code>
void encode(std::span<const float> values, Code (*convert)(float), std::byte* codes) {
  for (size_t k = 0; k < values.size(); ++k) {
    const Code code = convert(values[k]);
    std::memcpy(codes + k * sizeof code, &code, sizeof code);
  }
}

// Fills `bytes` with those of the stream `key` from number `first` on.
void fill_random(uint64_t key, size_t first, std::span<std::byte> bytes) {
  constexpr size_t kWord = sizeof(uint64_t);
  const auto copy_part = [&](size_t count) {
    const uint64_t word = random_bits(key, first / kWord) >> first % kWord * 8;
    if (count != 0) std::memcpy(bytes.data(), &word, count);
    first += count, bytes = bytes.subspan(count);
  };
  copy_part(std::min(bytes.size(), round_up(first, kWord) - first));
  while (bytes.size() >= kWord) copy_part(kWord);
  copy_part(bytes.size());
}

void fill_plain(const RandomRecipe& recipe, Range rows, Range columns, MatrixBlock& block) {
  std::vector<int16_t> draws(columns.size());
  std::vector<float> values(columns.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    fill_random(random_bits(recipe.key, rows.begin + row), columns.begin * sizeof(int16_t),
                std::as_writable_bytes(std::span(draws)));
    for (size_t k = 0; k < values.size(); ++k) {
      values[k] = recipe.centre + recipe.spread * 0x1p-15F * static_cast<float>(draws[k]);
    }
    std::byte* codes = block.codes.data() + row * block.format.code_bytes(columns.size());
    if (block.format == kBf16) encode(values, bf16_from_float, codes);
    if (block.format == kF16) encode(values, f16_from_float, codes);
    if (block.format == kF32) std::memcpy(codes, values.data(), values.size() * sizeof(float));
  }
}

// The root mean square of the codes that fill_quantized draws, about their mean.
float code_deviation(WeightFormat format) {
  if (format.code == Element::e2m1) return 2.926F;
  if (format.code == Element::e4m3) return 13.51F;
  return std::sqrt(static_cast<float>((1U << 2 * format.bits) - 1) / 12);
}

// Scales spread over an octave around `typical`, and the biases that centre integer codes on zero.
void fill_scale_table(WeightFormat format, float typical, RandomRecipe& recipe) {
  // E8M0 has only the powers of two on either side, which are mixed to give the same mean square.
  const float below = std::ldexp(1.0F, std::ilogb(typical)), share_above = (typical / below * typical / below - 1) / 3;
  for (size_t i = 0; i < RandomRecipe::kScales; ++i) {
    const float place = (static_cast<float>(i) + 0.5F) / RandomRecipe::kScales;
    const float power = place < share_above ? 2 * below : below;
    write_element(format.scale, recipe.scales.data(), i,
                  format.scale == Element::e8m0 ? power : typical * 0.655F * (1 + place));
    const float middle = static_cast<float>((1U << format.bits) - 1) / 2;
    write_element(format.scale, recipe.biases.data(), i, -middle * read_element(format.scale, recipe.scales.data(), i));
  }
}

// A matrix keeps the variance of its input, in any format.
RandomRecipe make_recipe(const WeightSpec& weight, WeightFormat format) {
  const auto columns = static_cast<float>(weight.columns());
  RandomRecipe recipe{hash_text(weight.name), weight.role == WeightRole::gain ? 1.0F : 0.0F,
                      weight.is_vector() ? 0.125F : std::sqrt(3.0F / columns)};
  if (format.is_plain()) return recipe;
  const float step = 1 / std::sqrt(columns) / code_deviation(format);
  const float group_scale = format == kFp8 ? 1 : format == kNvfp4 ? 256 : step;
  recipe.row_scale = step / group_scale;
  if (format.group != 0) fill_scale_table(format, group_scale, recipe);
  return recipe;
}

template <size_t kBytes>
void look_up(const std::byte* table, std::span<const std::byte> draws, std::byte* destination) {
  for (size_t i = 0; i < draws.size(); ++i) {
    std::memcpy(destination + i * kBytes, table + std::to_integer<size_t>(draws[i]) % RandomRecipe::kScales * kBytes,
                kBytes);
  }
}

void fill_quantized(const RandomRecipe& recipe, Range rows, Range columns, MatrixBlock& block) {
  const WeightFormat format = block.format;
  std::ranges::fill(block.row_scales, recipe.row_scale);
  const size_t width = element_bytes(format.scale);
  const auto copy = width == 1 ? look_up<1> : width == 2 ? look_up<2> : look_up<4>;

  const size_t code_bytes = format.code_bytes(columns.size()), scale_bytes = format.scale_bytes(columns.size());
  std::vector<std::byte> draws(scale_bytes / width);
  for (size_t row = 0; row < rows.size(); ++row) {
    const std::span codes = std::span(block.codes).subspan(row * code_bytes, code_bytes);
    fill_random(random_bits(recipe.key, rows.begin + row), format.code_bytes(columns.begin), codes);
    if (format.code == Element::e4m3) {
      for (std::byte& code : codes) code = static_cast<std::byte>(RandomRecipe::e4m3_code(static_cast<uint32_t>(code)));
    }
    if (format.group == 0) continue;
    fill_random(random_bits(~recipe.key, rows.begin + row), columns.begin / format.group, draws);
    copy(recipe.scales.data(), draws, &block.scales[row * scale_bytes]);
    if (format.has_biases()) copy(recipe.biases.data(), draws, &block.biases[row * scale_bytes]);
  }
}

class RandomWeights final : public WeightSource {
 public:
  RandomWeights(const Config& config, const std::filesystem::path& folder)
      : quantization_(config, folder),
        plain_(read_plain_format(config)),
        has_f32_routers_(config.text("model_type", "").starts_with("muse_spark")) {}

  WeightFormat format_of(const WeightSpec& weight) const override {
    const std::lock_guard lock(mutex_);
    if (const auto known = formats_.find(weight.name); known != formats_.end()) return known->second;
    const bool is_f32 = has_f32_routers_ && weight.name.find(".mlp.gate.") != std::string::npos;
    return formats_[weight.name] = is_f32 ? kF32 : quantization_.format_of(weight, plain_);
  }

  float largest_magnitude(const WeightSpec& weight, Range rows) const override {
    if (!format_of(weight).is_plain()) return WeightSource::largest_magnitude(weight, rows);
    const RandomRecipe recipe = make_recipe(weight, format_of(weight));
    return recipe.centre + recipe.spread;
  }

  std::optional<RandomRecipe> random_recipe(const WeightSpec& weight) const override {
    return make_recipe(weight, format_of(weight));
  }

  MatrixBlock read(const WeightSpec& weight, Range rows, Range columns) const override {
    MatrixBlock block(format_of(weight), rows.size(), columns.size());
    (block.format.is_plain() ? fill_plain : fill_quantized)(make_recipe(weight, block.format), rows, columns, block);
    return block;
  }

 private:
  QuantizationConfig quantization_;
  WeightFormat plain_;
  bool has_f32_routers_;
  mutable std::mutex mutex_;
  mutable std::unordered_map<std::string, WeightFormat> formats_;
};

}  // namespace

std::unique_ptr<WeightSource> make_random_weights(const Config& config, const std::filesystem::path& folder) {
  return std::make_unique<RandomWeights>(config, folder);
}

}  // namespace yoke
