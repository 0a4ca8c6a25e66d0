#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace yoke {

// All that determines a random weight's bits, so that a device can make them for itself.
//
// Row r draws from the byte stream random_bits(random_bits(key, r), ...), and its groups from the same with ~key.
struct RandomRecipe {
  static constexpr size_t kScales = 16;

  uint64_t key = 0;
  float centre = 0, spread = 0;  // A plain value is centre + spread * draw / 2^15, for a signed 16-bit draw.
  float row_scale = 1;
  // Other codes are the stream's bits. Each group draws a byte, which picks one of these encoded values.
  std::array<std::byte, kScales * sizeof(float)> scales{}, biases{};

  // Magnitudes from 2 to 30, which leaves out NaN.
  static constexpr uint32_t e4m3_code(uint32_t draw) { return (draw & 0x9F) | 0x40; }
};

}  // namespace yoke
