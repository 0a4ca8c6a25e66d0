#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/range.h"

namespace yoke {

enum class Element : uint8_t { none, f32, f16, bf16, e4m3, e8m0, e2m1, integer };

// How a matrix is stored. Every format is a case of
//
//   W[n, k] = row_scale[n] * (code[n, k] * scale[n, k / group] + bias[n, k / group])
//
// Only integer codes, which are unsigned, have biases. A tensor's global scale is repeated in row_scale, so rows of
// different tensors or experts can be mixed and cut freely.
struct WeightFormat {
  Element code = Element::f32;
  uint32_t bits = 32;
  uint32_t group = 0;  // Columns that share a scale; 0 without scales.
  Element scale = Element::none;

  bool is_plain() const { return code == Element::f32 || code == Element::f16 || code == Element::bf16; }
  bool has_biases() const { return code == Element::integer; }
  // A slice of columns begins at a multiple of this.
  size_t column_unit() const { return group == 0 ? 1 : group; }

  // Bytes in one row of `columns`.
  size_t code_bytes(size_t columns) const { return divide_up(columns * bits, 8); }
  size_t scale_bytes(size_t columns) const;
  size_t row_bytes(size_t columns) const { return code_bytes(columns) + scale_bytes(columns) * (has_biases() ? 2 : 1); }

  std::string name() const;
  bool operator==(const WeightFormat&) const = default;
};

inline constexpr WeightFormat kF32{Element::f32, 32}, kF16{Element::f16, 16}, kBf16{Element::bf16, 16};
inline constexpr WeightFormat kFp8{Element::e4m3, 8};
inline constexpr WeightFormat kBlockFp8{Element::e4m3, 8, 128, Element::f32};  // A block's rows repeat its scale.
inline constexpr WeightFormat kMxfp8{Element::e4m3, 8, 32, Element::e8m0};
inline constexpr WeightFormat kNvfp4{Element::e2m1, 4, 16, Element::e4m3};
inline constexpr WeightFormat kMxfp4{Element::e2m1, 4, 32, Element::e8m0};

constexpr WeightFormat affine_format(uint32_t bits, uint32_t group = 64, Element scale = Element::bf16) {
  return {Element::integer, bits, group, scale};
}

// For the types of whole bytes: all but e2m1 and integer.
size_t element_bytes(Element type);
float read_element(Element type, const std::byte* data, size_t index);
// Rounds to nearest, except that E8M0 rounds down.
void write_element(Element type, std::byte* data, size_t index, float value);

}  // namespace yoke
