#include "checkpoint/matrix_block.h"

#include <algorithm>
#include <cstring>

#include "base/floats.h"

namespace yoke {
namespace {

template <class Code, float (*Convert)(Code)>
void widen(const std::byte* codes, std::span<float> values) {
  for (size_t k = 0; k < values.size(); ++k) {
    Code code = 0;
    std::memcpy(&code, codes + k * sizeof code, sizeof code);
    values[k] = Convert(code);
  }
}

}  // namespace

MatrixBlock::MatrixBlock(WeightFormat block_format, size_t row_count, size_t column_count)
    : format(block_format),
      rows(row_count),
      columns(column_count),
      codes(rows * format.code_bytes(columns)),
      scales(rows * format.scale_bytes(columns)),
      biases(format.has_biases() ? scales.size() : 0),
      row_scales(rows, 1) {}

unsigned MatrixBlock::code_at(size_t row, size_t column) const {
  const size_t first_bit = column * format.bits, shift = first_bit % 8;
  const std::byte* first = codes_of(row) + first_bit / 8;
  auto window = std::to_integer<unsigned>(first[0]);
  if (shift + format.bits > 8) window |= std::to_integer<unsigned>(first[1]) << 8;
  return window >> shift & ((1U << format.bits) - 1);
}

void MatrixBlock::decode_row(size_t row, std::span<float> values) const {
  const std::byte* row_codes = codes_of(row);
  const size_t count = columns;
  if (format.code == Element::bf16) {
    widen<uint16_t, float_from_bf16>(row_codes, values.first(count));
  } else if (format.code == Element::f16) {
    widen<uint16_t, float_from_f16>(row_codes, values.first(count));
  } else if (format.code == Element::e4m3) {
    widen<uint8_t, float_from_e4m3>(row_codes, values.first(count));
  } else if (format.code == Element::f32) {
    std::ranges::copy_n(row_codes, count * sizeof(float), std::as_writable_bytes(values).begin());
  } else {
    for (size_t k = 0; k < count; ++k) {
      const unsigned code = code_at(row, k);
      values[k] = format.code == Element::e2m1 ? float_from_e2m1(code) : static_cast<float>(code);
    }
  }
  for (size_t first = 0; format.group != 0 && first < count; first += format.group) {
    const float scale = read_element(format.scale, scales_of(row), first / format.group);
    const float bias = format.has_biases() ? read_element(format.scale, biases_of(row), first / format.group) : 0;
    for (size_t k = first; k < std::min(first + format.group, count); ++k) values[k] = values[k] * scale + bias;
  }
  if (const float row_scale = row_scales[row]; row_scale != 1) {
    for (size_t k = 0; k < count; ++k) values[k] *= row_scale;
  }
}

float MatrixBlock::largest_magnitude() const {
  std::vector<float> values(columns);
  int32_t largest = 0;  // Magnitudes order like their bits, with NaN above all. Integer maxima vectorise.
  for (size_t row = 0; row < rows; ++row) {
    decode_row(row, values);
    for (const float value : values) largest = std::max(largest, std::bit_cast<int32_t>(value) & 0x7FFFFFFF);
  }
  return std::bit_cast<float>(largest);
}

void MatrixBlock::append(MatrixBlock&& other) {
  if (rows == 0) {
    *this = std::move(other);
    return;
  }
  rows += other.rows;
  codes.insert(codes.end(), other.codes.begin(), other.codes.end());
  scales.insert(scales.end(), other.scales.begin(), other.scales.end());
  biases.insert(biases.end(), other.biases.begin(), other.biases.end());
  row_scales.insert(row_scales.end(), other.row_scales.begin(), other.row_scales.end());
}

}  // namespace yoke
