#include "checkpoint/quantize.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/floats.h"

namespace yoke {
namespace {

template <size_t kCount>
float largest_of(const float* values) {
  int32_t largest = 0;  // Magnitudes order like their bits, and integer maxima vectorise.
  for (size_t i = 0; i < kCount; ++i) largest = std::max(largest, std::bit_cast<int32_t>(values[i]) & 0x7FFFFFFF);
  return std::bit_cast<float>(largest);
}

template <size_t kCount>
void encode_e2m1(const float* values, float scale, std::byte* codes) {
  const float inverse = scale > 0 ? 1 / scale : 0;
  uint8_t nibbles[kCount];
  for (size_t i = 0; i < kCount; ++i) nibbles[i] = e2m1_from_float(values[i] * inverse);
  for (size_t i = 0; i < kCount / 2; ++i) codes[i] = static_cast<std::byte>(nibbles[2 * i] | nibbles[2 * i + 1] << 4);
}

// Returns the row's scale.
float quantize_nvfp4(std::span<const float> values, float largest, std::byte* codes, std::byte* scales) {
  constexpr size_t kGroup = kNvfp4.group;
  const float global = largest > 0 ? largest / (kLargestE2m1 * kLargestE4m3) : 1;
  for (size_t group = 0; group < values.size() / kGroup; ++group) {
    const float* first = &values[group * kGroup];
    const uint8_t scale = e4m3_from_float(largest_of<kGroup>(first) / kLargestE2m1 / global);
    scales[group] = std::byte{scale};
    encode_e2m1<kGroup>(first, float_from_e4m3(scale) * global, codes + group * kGroup / 2);
  }
  return global;
}

}  // namespace

WeightFormat parse_quantization(std::string_view name) {
  if (name == "nvfp4") return kNvfp4;
  fail<UsageError>("cannot quantise to '{}'; choose nvfp4", name);
}

bool has_global_scale(WeightFormat format) { return format == kNvfp4; }

MatrixBlock quantize(const MatrixBlock& block, WeightFormat format, float largest) {
  MatrixBlock result(format, block.rows, block.columns);
  std::vector<float> values(block.columns);
  for (size_t row = 0; row < block.rows; ++row) {
    block.decode_row(row, values);
    result.row_scales[row] = quantize_nvfp4(values, largest, &result.codes[row * format.code_bytes(block.columns)],
                                            &result.scales[row * format.scale_bytes(block.columns)]);
  }
  return result;
}

}  // namespace yoke
