#include "checkpoint/weight_source.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "base/error.h"

namespace yoke {

size_t WeightSpec::rows() const {
  return std::accumulate(shape.begin(), shape.end() - 1, size_t{1}, std::multiplies<>());
}

float WeightSource::largest_magnitude(const WeightSpec& weight, Range rows) const {
  constexpr size_t kBandValues = 1 << 18;
  const size_t band = divide_up(kBandValues, weight.columns());
  float largest = 0;
  for (size_t first = rows.begin; first < rows.end; first += band) {
    const MatrixBlock block = read(weight, {first, std::min(first + band, rows.end)}, {0, weight.columns()});
    largest = std::max(largest, finite_magnitude(block, weight));
  }
  return largest;
}

float finite_magnitude(const MatrixBlock& block, const WeightSpec& weight) {
  const float magnitude = block.largest_magnitude();
  if (!std::isfinite(magnitude)) fail("tensor {} holds an infinity or NaN; the checkpoint is damaged", weight.name);
  return magnitude;
}

}  // namespace yoke
