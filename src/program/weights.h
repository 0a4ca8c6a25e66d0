// The parts of a checkpoint that one rank uses, and how to read them.
#pragma once

#include <vector>

#include "checkpoint/weight_source.h"

namespace yoke {

struct WeightSlice {
  WeightSpec spec;
  WeightFormat format;
  std::vector<Range> rows;  // Stacked in this order.
  Range columns;
  bool repeated = false;  // Other ranks may hold the same values, on purpose.

  size_t row_count() const;
  size_t bytes() const { return row_count() * format.row_bytes(columns.size()); }
  // `part` counts the rows of the slice, not those of the tensor.
  MatrixBlock read(const WeightSource& source, Range part) const;
};

// A small weight, used as FP32 values in row-major order.
struct VectorSlice {
  WeightSlice slice;

  size_t size() const { return slice.row_count() * slice.columns.size(); }
  std::vector<float> read(const WeightSource& source) const;
};

}  // namespace yoke
