#include "program/weights.h"

#include <algorithm>

namespace yoke {

size_t WeightSlice::row_count() const {
  size_t count = 0;
  for (const Range& range : rows) count += range.size();
  return count;
}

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

std::vector<float> VectorSlice::read(const WeightSource& source) const {
  const MatrixBlock block = slice.read(source, {0, slice.row_count()});
  std::vector<float> values(size());
  for (size_t row = 0; row < block.rows; ++row) block.decode_row(row, std::span(values).subspan(row * block.columns));
  return values;
}

}  // namespace yoke
