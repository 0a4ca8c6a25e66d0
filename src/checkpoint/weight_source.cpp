#include "checkpoint/weight_source.h"

#include <algorithm>
#include <bit>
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
  std::vector<float> values(weight.columns());
  int32_t largest = 0;  // Magnitudes order like their bits, with NaN above all. Integer maxima vectorise.
  for (size_t first = rows.begin; first < rows.end; first += band) {
    const MatrixBlock block = read(weight, {first, std::min(first + band, rows.end)}, {0, weight.columns()});
    for (size_t row = 0; row < block.rows; ++row) {
      block.decode_row(row, values);
      for (const float value : values) largest = std::max(largest, std::bit_cast<int32_t>(value) & 0x7FFFFFFF);
    }
  }
  const auto magnitude = std::bit_cast<float>(largest);
  if (!std::isfinite(magnitude)) fail("tensor {} holds an infinity or NaN; the checkpoint is damaged", weight.name);
  return magnitude;
}

}  // namespace yoke
