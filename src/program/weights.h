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

// What is done once, at load, to each value w of a small weight.
struct Transform {
  enum class Kind : uint8_t {
    none,
    plus_one,
    // The two sides of a residual gate: with t = w / temperature, the branch gets sigmoid(t) and the stream
    // sqrt(max(sigmoid(-t) * (1 + sigmoid(t)), 0.001)).
    gate_branch,
    gate_stream,
  };
  Kind kind = Kind::none;
  float temperature = 1;

  float operator()(float w) const;
};

// Part of a small weight, used as FP32 values.
struct VectorSlice {
  WeightSpec spec;
  WeightFormat format;
  std::vector<Range> runs;  // Of its values in row-major order, each whole rows or within one. Joined in this order.
  bool repeated = false;
  Transform transform;

  size_t size() const;
  size_t bytes() const { return format.row_bytes(size()); }
  WeightSlice rectangle_of(Range run) const;
  std::vector<float> read(const WeightSource& source) const;
};

}  // namespace yoke
