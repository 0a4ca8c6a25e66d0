#include "base/floats.h"

#include <gtest/gtest.h>

#include <vector>

namespace yoke {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// A narrow float by its definition. Codes from 0 to `largest_code` are the finite magnitudes, in order.
struct Format {
  int mantissa_bits, bias;
  uint32_t largest_code, sign_bit;
  bool has_infinity;  // As the code after the largest. Without it the format saturates.

  double value(uint32_t code) const {
    const int exponent = static_cast<int>(code >> mantissa_bits);
    const double fraction = std::ldexp(code % (1U << mantissa_bits), -mantissa_bits);
    return exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
  }

  // Rounding treats infinity as the next power of two, which is what value() gives for its code.
  std::vector<double> magnitudes() const {
    std::vector<double> all;
    for (uint32_t code = 0; code <= largest_code + (has_infinity ? 1 : 0); ++code) all.push_back(value(code));
    return all;
  }
};

constexpr Format kBf16{7, 127, 0x7F7F, 0x8000, true}, kF16{10, 15, 0x7BFF, 0x8000, true};
constexpr Format kE4m3{3, 7, 0x7E, 0x80, false}, kE2m1{1, 1, 7, 8, false};

uint32_t nearest_code(const std::vector<double>& magnitudes, double wanted) {
  const auto above = static_cast<uint32_t>(std::ranges::upper_bound(magnitudes, wanted) - magnitudes.begin());
  const uint32_t below = above - 1;
  if (above == magnitudes.size()) return below;
  const double down = wanted - magnitudes[below], up = magnitudes[above] - wanted;
  return down < up || (down == up && below % 2 == 0) ? below : above;
}

template <class Code>
void expect_decodes(const Format& format, float (*decode)(Code)) {
  for (uint32_t code = 0; code <= format.largest_code; ++code) {
    const auto expected = static_cast<float>(format.value(code));
    ASSERT_EQ(std::bit_cast<uint32_t>(decode(code)), std::bit_cast<uint32_t>(expected)) << code;
    ASSERT_EQ(std::bit_cast<uint32_t>(decode(code | format.sign_bit)), std::bit_cast<uint32_t>(-expected)) << code;
  }
  for (uint32_t code = format.largest_code + 1; code < format.sign_bit; ++code) {
    if (format.has_infinity && code == format.largest_code + 1) {
      ASSERT_EQ(decode(code), kInfinity);
      ASSERT_EQ(decode(code | format.sign_bit), -kInfinity);
    } else {
      ASSERT_TRUE(std::isnan(decode(code)) && std::isnan(decode(code | format.sign_bit))) << code;
    }
  }
}

// Tries every value of the format, every tie, the floats on both sides of each, and a sweep over all of FP32.
template <class Code>
void expect_encodes(const Format& format, Code (*encode)(float)) {
  const std::vector<double> magnitudes = format.magnitudes();
  std::vector<float> inputs = {kInfinity, std::numeric_limits<float>::max()};
  for (uint32_t code = 0; code <= format.largest_code; ++code) {
    for (const double exact : {format.value(code), (format.value(code) + format.value(code + 1)) / 2}) {
      const auto input = static_cast<float>(exact);
      inputs.insert(inputs.end(), {input, std::nextafter(input, 0.0F), std::nextafter(input, kInfinity)});
    }
  }
  for (uint32_t bits = 0; bits < 0x7F800000; bits += 4099) inputs.push_back(std::bit_cast<float>(bits));
  for (const float input : inputs) {
    const uint32_t expected = nearest_code(magnitudes, input);
    ASSERT_EQ(encode(input), expected) << input;
    if (input > 0) {
      ASSERT_EQ(encode(-input), expected | format.sign_bit) << -input;
    }
  }
}

TEST(Floats, DecodeEveryCode) {
  expect_decodes(kBf16, float_from_bf16);
  expect_decodes(kF16, float_from_f16);
  expect_decodes(kE4m3, float_from_e4m3);
  expect_decodes(kE2m1, float_from_e2m1);
}

TEST(Floats, EncodeToTheNearestCodeWithTiesToEven) {
  expect_encodes(kBf16, bf16_from_float);
  expect_encodes(kF16, f16_from_float);
  expect_encodes(kE4m3, e4m3_from_float);
}

TEST(Floats, LargestValuesAreTheFormats) {
  EXPECT_EQ(kLargestE4m3, kE4m3.value(kE4m3.largest_code));
  EXPECT_EQ(kLargestE2m1, kE2m1.value(kE2m1.largest_code));
}

TEST(Floats, SixteenBitFormatsKeepNanAndNegativeZero) {
  for (const uint32_t bits : {0x7F800001U, 0x7FC00000U, 0x7FFFFFFFU, 0xFF800001U, 0xFFFFFFFFU}) {
    EXPECT_TRUE(std::isnan(float_from_bf16(bf16_from_float(std::bit_cast<float>(bits))))) << bits;
    EXPECT_TRUE(std::isnan(float_from_f16(f16_from_float(std::bit_cast<float>(bits))))) << bits;
  }
  EXPECT_EQ(bf16_from_float(-0.0F), 0x8000);
  EXPECT_EQ(f16_from_float(-0.0F), 0x8000);
}

}  // namespace
}  // namespace yoke
