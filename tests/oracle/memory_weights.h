#pragma once

#include <map>
#include <span>

#include "checkpoint/weight_source.h"

namespace yoke {

// `values` is row-major, and is rounded to the format, a plain one.
MatrixBlock plain_matrix(WeightFormat format, size_t columns, std::span<const float> values);
std::vector<float> decode_matrix(const MatrixBlock& block);

// Weights that a test has chosen.
class MemoryWeights final : public WeightSource {
 public:
  WeightSpec add(MatrixBlock block, WeightRole role = WeightRole::matrix);

  WeightFormat format_of(const WeightSpec& weight) const override { return blocks_.at(weight.name).format; }
  MatrixBlock read(const WeightSpec& weight, Range rows, Range columns) const override;

 private:
  std::map<std::string, MatrixBlock> blocks_;
};

}  // namespace yoke
