#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/range.h"
#include "checkpoint/matrix_block.h"
#include "checkpoint/random_recipe.h"

namespace yoke {

enum class WeightRole : uint8_t {
  matrix,  // A projection, embedding or output matrix: what --quantize covers.
  router,
  gain,    // A vector near one.
  offset,  // A vector near zero.
};

// A weight as a model declares it. Seen as a matrix, its last axis gives the columns and the others the rows.
struct WeightSpec {
  std::string name;           // Of the tensor in an unquantised checkpoint.
  std::vector<size_t> shape;  // Of its values, however they are packed.
  WeightRole role = WeightRole::matrix;

  size_t columns() const { return shape.back(); }
  size_t rows() const;
  // The rows of one matrix: fewer than rows() where experts are stacked.
  size_t height() const { return shape.size() < 2 ? 1 : shape[shape.size() - 2]; }
  bool is_vector() const { return role != WeightRole::matrix && role != WeightRole::router; }
};

// Where weights come from: files, a generator, or another source being quantised. Safe to share between threads.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  // The shape under which a tensor is stored, or nothing if there is no such tensor. Families tell dialects apart by
  // it.
  virtual std::vector<size_t> stored_shape(const std::string& /*name*/) const { return {}; }
  // Whether any tensor's name begins with `prefix`.
  virtual bool has_prefix(const std::string& /*prefix*/) const { return false; }
  // Throws if the weight is missing, has another shape or is in a format that we do not implement.
  virtual WeightFormat format_of(const WeightSpec& weight) const = 0;
  // `columns` begins at a multiple of the format's column_unit().
  virtual MatrixBlock read(const WeightSpec& weight, Range rows, Range columns) const = 0;
  // The names of stored tensors that belong to none of `weights`.
  virtual std::vector<std::string> tensors_besides(std::span<const WeightSpec> /*weights*/) const { return {}; }
  // The largest magnitude in `rows`. This version reads them all.
  virtual float largest_magnitude(const WeightSpec& weight, Range rows) const;
  // How the weight is generated, if it is.
  virtual std::optional<RandomRecipe> random_recipe(const WeightSpec& /*weight*/) const { return {}; }
};

// The largest magnitude in a block of `weight`. Throws if a value is not finite.
float finite_magnitude(const MatrixBlock& block, const WeightSpec& weight);

}  // namespace yoke
