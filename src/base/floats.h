// Scalar conversions between FP32 and the narrow types of checkpoints. All round to nearest, ties to even.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace yoke {

inline float float_from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline uint16_t bf16_from_float(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
  return static_cast<uint16_t>(is_nan ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

inline float float_from_f16(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7FFFU;
  // Placed in FP32's fields, the value is too small by the difference of the exponent biases, subnormals included.
  const float value = magnitude >= 0x7C00 ? std::bit_cast<float>(0x7F800000 | magnitude << 13)
                                          : std::bit_cast<float>(magnitude << 13) * 0x1p112F;
  return (bits & 0x8000) != 0 ? -value : value;
}

// The exponent and mantissa fields nearest to `magnitude`, in a format with the given mantissa bits and exponent bias.
template <int kMantissaBits, int kBias>
uint32_t round_to_narrow_float(float magnitude) {
  constexpr int kDropped = 23 - kMantissaBits;
  constexpr uint32_t kSmallestNormal = (127U - kBias + 1) << 23;
  const auto bits = std::bit_cast<uint32_t>(magnitude);
  if (bits < kSmallestNormal) {
    // Adding a number whose last place is one subnormal step makes the hardware do the rounding.
    constexpr uint32_t kAnchor = kSmallestNormal + (uint32_t{kDropped} << 23);
    return std::bit_cast<uint32_t>(magnitude + std::bit_cast<float>(kAnchor)) - kAnchor;
  }
  const uint32_t rounded = bits + (1U << (kDropped - 1)) - 1 + (bits >> kDropped & 1);
  return (rounded >> kDropped) - ((127U - kBias) << kMantissaBits);
}

inline uint16_t f16_from_float(float value) {
  if (std::isnan(value)) return 0x7E00;
  const uint32_t magnitude = std::min(round_to_narrow_float<10, 15>(std::abs(value)), 0x7C00U);
  return static_cast<uint16_t>(magnitude | (std::signbit(value) ? 0x8000 : 0));
}

inline constexpr float kLargestE4m3 = 448, kLargestE2m1 = 6;

inline bool is_nan_e4m3(uint8_t code) { return (code & 0x7F) == 0x7F; }

inline float float_from_e4m3(uint8_t code) {
  if (is_nan_e4m3(code)) return std::numeric_limits<float>::quiet_NaN();
  return 256 * float_from_f16(static_cast<uint16_t>((code & 0x80) << 8 | (code & 0x7F) << 7));
}

// Saturates at 448.
inline uint8_t e4m3_from_float(float value) {
  const uint32_t magnitude = std::min(round_to_narrow_float<3, 7>(std::abs(value)), 0x7EU);
  return static_cast<uint8_t>(magnitude | (std::signbit(value) ? 0x80 : 0));
}

inline float float_from_e2m1(uint8_t code) {
  static constexpr std::array<float, 16> kValues = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6};
  return kValues[code & 15];
}

}  // namespace yoke
