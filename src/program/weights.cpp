#include "program/weights.h"

#include <algorithm>
#include <cmath>

namespace yoke {

namespace {

size_t total_size(const std::vector<Range>& ranges) {
  size_t count = 0;
  for (const Range& range : ranges) count += range.size();
  return count;
}

}  // namespace

size_t WeightSlice::row_count() const { return total_size(rows); }

MatrixBlock WeightSlice::read(const WeightSource& source, Range part) const {
  MatrixBlock block(format, 0, columns.size());
  size_t before = 0;
  for (const Range& range : rows) {
    const size_t begin = std::max(part.begin, before), end = std::min(part.end, before + range.size());
    if (begin < end) block.append(source.read(spec, Range{begin - before, end - before}.shifted(range.begin), columns));
    before += range.size();
  }
  return block;
}

float Transform::operator()(float w) const {
  if (kind == Kind::none) return w;
  if (kind == Kind::plus_one) return w + 1;
  const float branch = 1 / (1 + std::exp(-w / temperature)), rest = 1 / (1 + std::exp(w / temperature));
  return kind == Kind::gate_branch ? branch : std::sqrt(std::max(rest * (1 + branch), 1e-3F));
}

size_t VectorSlice::size() const { return total_size(runs); }

WeightSlice VectorSlice::rectangle_of(Range run) const {
  const size_t width = spec.columns();
  const Range rows{run.begin / width, divide_up(run.end, width)};
  return {spec, format, {rows}, {run.begin % width, (run.end - 1) % width + 1}, repeated};
}

std::vector<float> VectorSlice::read(const WeightSource& source) const {
  std::vector<float> values(size());
  std::span<float> rest = values;
  for (const Range& run : runs) {
    const WeightSlice rectangle = rectangle_of(run);
    const MatrixBlock block = source.read(spec, rectangle.rows[0], rectangle.columns);
    for (size_t row = 0; row < block.rows; ++row, rest = rest.subspan(block.columns)) block.decode_row(row, rest);
  }
  std::ranges::transform(values, values.begin(), transform);
  return values;
}

}  // namespace yoke
