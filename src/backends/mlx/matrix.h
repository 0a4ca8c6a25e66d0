#pragma once

#include <optional>
#include <span>
#include <string>

#include "backends/mlx/arrays.h"
#include "program/weights.h"

namespace yoke::mlx {

// The type in which MLX multiplies by a weight of this format. Floating-point codes have none: they suit any input.
std::optional<mx::Dtype> natural_type(WeightFormat format);

// A slice of a weight or a stack of them, with the codes of its checkpoint. Formats that MLX has no product for are
// refused.
class Matrix {
 public:
  Matrix(const WeightSlice& slice, const WeightSource& source);
  // The slices have one shape and one format.
  Matrix(std::span<const WeightSlice* const> stack, const WeightSource& source);

  size_t rows() const { return codes_.shape(-2); }

  // in * transpose(matrix), in the type of `in`. A router gives FP32.
  mx::array multiply(const mx::array& in) const;
  // Likewise for each [1][columns] of `in`, with the matrix of the stack that `indices` names for it.
  mx::array multiply(const mx::array& in, const mx::array& indices, bool are_sorted) const;
  // The rows with these indices.
  mx::array look_up(const mx::array& indices, mx::Dtype type) const;

 private:
  Matrix(const WeightSlice& first, const mx::Shape& leading_axes);
  void load(std::span<const WeightSlice* const> slices, const WeightSource& source);
  mx::array as_input(const mx::array& in) const;

  WeightFormat format_;  // Of the arrays, whose rows may be padded to whole groups.
  std::string mode_;     // As MLX names the quantisation; empty for plain values.
  size_t columns_, padded_columns_;
  bool is_router_ = false;
  mx::array codes_;
  std::optional<mx::array> transposed_;  // A view of plain values.
  std::optional<mx::array> scales_, biases_;
  std::optional<mx::array> row_scales_;  // [rows] or [stack][1][rows]. Absent where all are one.
};

}  // namespace yoke::mlx
