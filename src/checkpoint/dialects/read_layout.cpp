#include "checkpoint/dialects/read_layout.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "checkpoint/quantize.h"

namespace yoke {
namespace {

[[noreturn]] void refuse_damage(const StoredTensor& tensor, std::string_view found) {
  fail("tensor {} holds {}; the checkpoint is damaged", tensor.name, found);
}

// The largest of the words in `bytes` under `mask`. Magnitudes order like their bits, and this loop vectorises.
template <class Word>
Word largest_word(std::span<const std::byte> bytes, Word mask) {
  Word largest = 0;
  for (size_t i = 0; i < bytes.size() / sizeof(Word); ++i) {
    Word word = 0;
    std::memcpy(&word, bytes.data() + i * sizeof word, sizeof word);
    largest = std::max<Word>(largest, word & mask);
  }
  return largest;
}

void check_scales(const StoredTensor& tensor, Element type, std::span<const std::byte> bytes) {
  if (type == Element::e4m3) {
    if (largest_word<uint8_t>(bytes, 0xFF) >= 0x7F) refuse_damage(tensor, "a negative or NaN scale");
  } else if (type == Element::e8m0 ? largest_word<uint8_t>(bytes, 0xFF) == 0xFF
             : type == Element::f32
                 ? largest_word<int32_t>(bytes, 0x7FFFFFFF) >= 0x7F800000
                 : largest_word<int16_t>(bytes, 0x7FFF) >= (type == Element::f16 ? 0x7C00 : 0x7F80)) {
    refuse_damage(tensor, "an infinite or NaN scale");
  }
}

// Part of a tensor of scales that is taken as rows of `width`.
std::vector<float> read_factors(const StoredTensor& tensor, size_t width, Range rows, Range columns) {
  const Element type = scale_element(tensor);
  const size_t size = element_bytes(type);
  std::vector<float> factors(rows.size() * columns.size());
  std::vector<std::byte> bytes(factors.size() * size);
  tensor.read(width * size, rows, columns.scaled(size), bytes);
  check_scales(tensor, type, bytes);
  for (size_t i = 0; i < factors.size(); ++i) {
    factors[i] = read_element(type, bytes.data(), i);
    if (factors[i] < 0) refuse_damage(tensor, "a negative scale");
  }
  return factors;
}

void read_row_scales(const StoredLayout& layout, const WeightSpec& weight, Range rows, MatrixBlock& block) {
  const StoredTensor& tensor = *layout.row_scales;
  const size_t run = layout.rows_per_scale(weight), count = weight.rows() / run;
  const Range wanted{rows.begin / run, divide_up(rows.end, run)};
  std::vector<float> factors = read_factors(tensor, count, {0, 1}, wanted);
  for (float& factor : factors) {
    if (layout.row_rule == StoredLayout::RowScales::largest_magnitude) factor /= kNvfp4Range;
    if (layout.row_rule == StoredLayout::RowScales::divide) factor = 1 / factor;
    if (!std::isfinite(factor)) refuse_damage(tensor, "a divisor of zero");
  }
  for (size_t row = 0; row < rows.size(); ++row)
    block.row_scales[row] = factors[(rows.begin + row) / run - wanted.begin];
}

void read_block_scales(const StoredTensor& tensor, const WeightSpec& weight, Range rows, Range groups,
                       MatrixBlock& block) {
  constexpr size_t kSide = kBlockFp8.group;
  const size_t height = weight.height();  // The blocks begin anew with each stacked expert.
  const auto grid_row = [&](size_t row) { return row / height * divide_up(height, kSide) + row % height / kSide; };
  const Range wanted{grid_row(rows.begin), grid_row(rows.end - 1) + 1};
  const std::vector<float> factors = read_factors(tensor, divide_up(weight.columns(), kSide), wanted, groups);
  const size_t row_bytes = groups.size() * sizeof(float);
  for (size_t row = 0; row < rows.size(); ++row) {
    std::memcpy(&block.scales[row * row_bytes], &factors[(grid_row(rows.begin + row) - wanted.begin) * groups.size()],
                row_bytes);
  }
}

// The bias is a power of two times the scale, so it is exact in the scale's type.
void centre_integers(const StoredLayout& layout, MatrixBlock& block) {
  const Element type = block.format.scale;
  const auto middle = static_cast<float>(1U << (block.format.bits - 1));
  for (size_t i = 0; i < block.scales.size() / element_bytes(type); ++i) {
    if (layout.scales == nullptr) write_element(type, block.scales.data(), i, 1);
    write_element(type, block.biases.data(), i, -middle * read_element(type, block.scales.data(), i));
  }
  if (layout.scales != nullptr) check_scales(*layout.scales, type, block.biases);
}

}  // namespace

MatrixBlock read_layout(const StoredLayout& layout, const WeightSpec& weight, Range rows, Range columns) {
  const WeightFormat format = layout.format;
  MatrixBlock block(format, rows.size(), columns.size());
  if (rows.empty() || columns.empty()) return block;
  layout.codes->read(format.code_bytes(weight.columns()), rows,
                     {format.code_bytes(columns.begin), format.code_bytes(columns.end)}, block.codes);
  if (format.code == Element::e4m3 && largest_word<uint8_t>(block.codes, 0x7F) == 0x7F) {
    refuse_damage(*layout.codes, "a NaN");
  }
  const auto read_groups = [&](const StoredTensor* tensor, std::span<std::byte> bytes) {
    if (tensor == nullptr) return;
    tensor->read(format.scale_bytes(weight.columns()), rows,
                 {format.scale_bytes(columns.begin), format.scale_bytes(columns.end)}, bytes);
    check_scales(*tensor, format.scale, bytes);
  };
  if (format == kBlockFp8) {
    read_block_scales(*layout.scales, weight, rows,
                      {columns.begin / format.group, divide_up(columns.end, format.group)}, block);
  } else {
    read_groups(layout.scales, block.scales);
    read_groups(layout.biases, block.biases);
  }
  if (format.has_biases() && layout.biases == nullptr) centre_integers(layout, block);
  if (layout.row_scales != nullptr) read_row_scales(layout, weight, rows, block);
  return block;
}

}  // namespace yoke
