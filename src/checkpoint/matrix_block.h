#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "checkpoint/weight_format.h"

namespace yoke {

// A rectangle of a weight in host memory, row-major, whatever dialect its file had.
struct MatrixBlock {
  WeightFormat format;
  size_t rows = 0, columns = 0;
  std::vector<std::byte> codes;   // [rows][code_bytes]; a row is a bit stream, least significant bit first.
  std::vector<std::byte> scales;  // [rows][scale_bytes]
  std::vector<std::byte> biases;  // [rows][scale_bytes]
  std::vector<float> row_scales;  // [rows]

  MatrixBlock() = default;
  // Zero codes and scales, and row scales of one.
  MatrixBlock(WeightFormat block_format, size_t row_count, size_t column_count);

  const std::byte* codes_of(size_t row) const { return codes.data() + row * format.code_bytes(columns); }
  const std::byte* scales_of(size_t row) const { return scales.data() + row * format.scale_bytes(columns); }
  const std::byte* biases_of(size_t row) const { return biases.data() + row * format.scale_bytes(columns); }
  // The code of a format of at most 8 bits.
  unsigned code_at(size_t row, size_t column) const;

  // Writes the row's `columns` values.
  void decode_row(size_t row, std::span<float> values) const;
  // Not finite if any value is not.
  float largest_magnitude() const;
  // Adds rows of the same format and width.
  void append(MatrixBlock&& other);
};

}  // namespace yoke
