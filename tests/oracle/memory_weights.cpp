#include "oracle/memory_weights.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/floats.h"

namespace yoke {

MatrixBlock plain_matrix(WeightFormat format, size_t columns, std::span<const float> values) {
  MatrixBlock block(format, values.size() / columns, columns);
  for (size_t i = 0; i < values.size(); ++i) {
    const auto store = [&](auto code) { std::memcpy(&block.codes[i * sizeof code], &code, sizeof code); };
    if (format == kF32) store(values[i]);
    if (format == kF16) store(f16_from_float(values[i]));
    if (format == kBf16) store(bf16_from_float(values[i]));
  }
  return block;
}

std::vector<float> decode_matrix(const MatrixBlock& block) {
  std::vector<float> values(block.rows * block.columns);
  for (size_t row = 0; row < block.rows; ++row) block.decode_row(row, std::span(values).subspan(row * block.columns));
  return values;
}

WeightSpec MemoryWeights::add(MatrixBlock block, WeightRole role) {
  WeightSpec spec{fmt::format("weight{}", blocks_.size()), {block.rows, block.columns}, role};
  blocks_.emplace(spec.name, std::move(block));
  return spec;
}

MatrixBlock MemoryWeights::read(const WeightSpec& weight, Range rows, Range columns) const {
  const MatrixBlock& whole = blocks_.at(weight.name);
  const WeightFormat format = whole.format;
  MatrixBlock part(format, rows.size(), columns.size());
  const size_t code_bytes = format.code_bytes(columns.size()), scale_bytes = format.scale_bytes(columns.size());
  const size_t first_code = format.code_bytes(columns.begin), first_scale = format.scale_bytes(columns.begin);
  for (size_t i = 0, row = rows.begin; row < rows.end; ++i, ++row) {
    std::copy_n(whole.codes_of(row) + first_code, code_bytes, part.codes.data() + i * code_bytes);
    std::copy_n(whole.scales_of(row) + first_scale, scale_bytes, part.scales.data() + i * scale_bytes);
    if (format.has_biases())
      std::copy_n(whole.biases_of(row) + first_scale, scale_bytes, &part.biases[i * scale_bytes]);
    part.row_scales[i] = whole.row_scales.at(row);
  }
  return part;
}

}  // namespace yoke
