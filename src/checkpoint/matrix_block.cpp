#include "checkpoint/matrix_block.h"

#include <cstring>

#include "base/floats.h"

namespace yoke {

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
  if (format.code == Element::bf16) {  // The common case, in a loop that vectorises.
    for (size_t k = 0; k < count; ++k) {
      uint16_t bits = 0;
      std::memcpy(&bits, row_codes + 2 * k, 2);
      values[k] = float_from_bf16(bits);
    }
  } else {
    for (size_t k = 0; k < count; ++k) {
      values[k] = format.code == Element::integer ? static_cast<float>(code_at(row, k))
                  : format.code == Element::e2m1  ? float_from_e2m1(code_at(row, k))
                                                  : read_element(format.code, row_codes, k);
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
