#pragma once

#include <optional>
#include <string>

#include "backends/mlx/arrays.h"
#include "program/weights.h"

namespace yoke::mlx {

// A slice of a weight, in the format of its checkpoint. Formats that MLX has no product for are refused.
class Matrix {
 public:
  Matrix(const WeightSlice& slice, const WeightSource& source);

  size_t rows() const { return codes_.shape(0); }

  // in * transpose(matrix), in the type of `in`.
  mx::array multiply(const mx::array& in) const;
  // The rows with these indices.
  mx::array look_up(const mx::array& indices, mx::Dtype type) const;

 private:
  WeightFormat format_;
  std::string mode_;  // As MLX names the quantisation; empty for plain values.
  mx::array codes_;
  std::optional<mx::array> scales_, biases_;
  std::optional<mx::array> row_scales_;  // Absent where all are one.
};

}  // namespace yoke::mlx
