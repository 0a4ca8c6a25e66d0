#include "checkpoint/random_weights.h"

#include <cmath>
#include <cstring>

#include "base/floats.h"
#include "base/hash.h"

namespace yoke {
namespace {

// Values are uniform in centre ± spread. A matrix's keep the variance of its input.
struct Distribution {
  float centre, spread;

  explicit Distribution(const WeightSpec& weight) {
    const bool is_vector = weight.role == WeightRole::gain || weight.role == WeightRole::offset;
    centre = weight.role == WeightRole::gain ? 1 : 0;
    spread = is_vector ? 0.125F : std::sqrt(3.0F / static_cast<float>(weight.columns()));
  }
};

template <class Code>
void encode(std::span<const float> values, Code (*convert)(float), std::byte* codes) {
  for (size_t k = 0; k < values.size(); ++k) {
    const Code code = convert(values[k]);
    std::memcpy(codes + k * sizeof code, &code, sizeof code);
  }
}

class RandomWeights final : public WeightSource {
 public:
  explicit RandomWeights(WeightFormat format) : format_(format) {}

  std::vector<size_t> stored_shape(const std::string& /*name*/) const override { return {}; }
  bool has_prefix(const std::string& /*prefix*/) const override { return false; }
  WeightFormat format_of(const WeightSpec& /*weight*/) const override { return format_; }
  std::vector<std::string> tensors_besides(std::span<const WeightSpec> /*weights*/) const override { return {}; }

  float largest_magnitude(const WeightSpec& weight, Range /*rows*/) const override {
    const Distribution distribution(weight);
    return distribution.centre + distribution.spread;
  }

  MatrixBlock read(const WeightSpec& weight, Range rows, Range columns) const override {
    constexpr size_t kPerWord = 4;  // 16-bit draws in one 64-bit hash.
    const Distribution distribution(weight);
    const uint64_t key = hash_text(weight.name);
    const size_t first_word = columns.begin / kPerWord;
    std::vector<uint64_t> words(divide_up(columns.end, kPerWord) - first_word);
    std::vector<int16_t> draws(words.size() * kPerWord);
    std::vector<float> values(columns.size());

    MatrixBlock block(format_, rows.size(), columns.size());
    for (size_t row = 0; row < rows.size(); ++row) {
      const uint64_t row_key = random_bits(key, rows.begin + row);
      for (size_t i = 0; i < words.size(); ++i) words[i] = random_bits(row_key, first_word + i);
      std::memcpy(draws.data(), words.data(), words.size() * sizeof(uint64_t));
      const int16_t* own = draws.data() + columns.begin % kPerWord;
      for (size_t k = 0; k < values.size(); ++k) {
        values[k] = distribution.centre + distribution.spread * 0x1p-15F * static_cast<float>(own[k]);
      }
      std::byte* codes = block.codes.data() + row * format_.code_bytes(columns.size());
      if (format_ == kBf16) encode(values, bf16_from_float, codes);
      if (format_ == kF16) encode(values, f16_from_float, codes);
      if (format_ == kF32) std::memcpy(codes, values.data(), values.size() * sizeof(float));
    }
    return block;
  }

 private:
  WeightFormat format_;
};

}  // namespace

std::unique_ptr<WeightSource> make_random_weights(const Config& config) {
  if (config.has("quantization_config")) config.refuse("quantization_config", "random weights are BF16, F16 or F32");
  const char* key = config.has("dtype") ? "dtype" : "torch_dtype";
  const std::string dtype = config.text(key, "bfloat16");
  if (dtype != "bfloat16" && dtype != "float16" && dtype != "float32") {
    config.refuse(key, "expected bfloat16, float16 or float32");
  }
  return std::make_unique<RandomWeights>(dtype == "bfloat16" ? kBf16 : dtype == "float16" ? kF16 : kF32);
}

}  // namespace yoke
