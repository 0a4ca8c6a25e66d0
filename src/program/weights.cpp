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

std::vector<float> VectorSlice::read(const WeightSource& source) const {
  const size_t width = spec.columns();
  std::vector<float> values, row(width);
  for (const Range& run : runs) {
    const Range rows{run.begin / width, divide_up(run.end, width)};
    const MatrixBlock block = source.read(spec, rows, {0, width});
    for (size_t i = run.begin; i < run.end; ++i) {
      if (i == run.begin || i % width == 0) block.decode_row(i / width - rows.begin, row);
      values.push_back(transform(row[i % width]));
    }
  }
  return values;
}

}  // namespace yoke
