#pragma once

#include <vector>

#include "checkpoint/matrix_block.h"

namespace yoke {

inline std::vector<float> values_of(const MatrixBlock& block) {
  std::vector<float> values(block.rows * block.columns);
  for (size_t row = 0; row < block.rows; ++row) block.decode_row(row, std::span(values).subspan(row * block.columns));
  return values;
}

inline std::vector<float> values_of(const MatrixBlock& block, Range rows, Range columns) {
  std::vector<float> values, whole_row(block.columns);
  for (size_t row = rows.begin; row < rows.end; ++row) {
    block.decode_row(row, whole_row);
    values.insert(values.end(), whole_row.data() + columns.begin, whole_row.data() + columns.end);
  }
  return values;
}

}  // namespace yoke
