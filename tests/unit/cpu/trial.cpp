#include "unit/cpu/trial.h"

#include <cmath>

#include "base/floats.h"

namespace yoke {
namespace {

float length_of(std::span<const float> values) {
  double squares = 1e-30;
  for (const double value : values) squares += value * value;
  return static_cast<float>(std::sqrt(squares));
}

// A scale or a bias for each group of the row.
std::vector<std::byte> random_scales(Dice& dice, const MatrixBlock& row, float least, float most) {
  std::vector<float> values(row.scales.size() / element_bytes(row.format.scale));
  for (float& value : values) value = dice.between(least, most);
  if (values.empty()) return {};
  if (element_bytes(row.format.scale) > 1) {
    return plain_matrix({row.format.scale, 8 * static_cast<uint32_t>(element_bytes(row.format.scale))}, 1, values)
        .codes;
  }
  std::vector<std::byte> codes(values.size());
  for (size_t i = 0; i < codes.size(); ++i) {
    codes[i] = static_cast<std::byte>(row.format.scale == Element::e4m3 ? e4m3_from_float(values[i])
                                                                        : 127 + std::ilogb(values[i]));
  }
  return codes;
}

void randomise_codes(Dice& dice, MatrixBlock& row) {
  for (std::byte& code : row.codes) {
    do code = static_cast<std::byte>(dice.below(256));
    while (row.format.code == Element::e4m3 && is_nan_e4m3(std::to_integer<uint8_t>(code)));
  }
  row.scales = random_scales(dice, row, row.format.has_biases() ? -30 : 1, 30);
  const auto levels = static_cast<float>(1 << row.format.bits);
  if (row.format.has_biases()) row.biases = random_scales(dice, row, -10 * levels, 10 * levels);
}

}  // namespace

Value Trial::input(const MatrixBlock& table, size_t first_token) { return builder.embed(matrix(table), first_token); }

Value Trial::input(size_t width, const std::function<float(size_t token, size_t column)>& value) {
  std::vector<float> values(kTokens * width);
  for (size_t i = 0; i < values.size(); ++i) values[i] = value(i / width, i % width);
  return input(plain_matrix(kF32, width, values));
}

Value Trial::random_input(size_t width) {
  return input(width, [this](size_t, size_t) { return dice.between(-1, 1); });
}

Value Trial::exact_input(size_t width) {
  return input(width, [&](size_t token, size_t column) {
    const size_t block_size = std::min<size_t>(16, width - column / 16 * 16);
    const size_t magnitude = column % 16 == token % block_size ? 127 : dice.below(128);
    return static_cast<float>(magnitude) / (dice.below(2) == 0 ? 128.0F : -128.0F);
  });
}

MatrixBlock Trial::random_matrix(WeightFormat format, size_t rows, size_t columns) {
  MatrixBlock block(format, 0, columns);
  std::vector<float> values(columns);
  for (size_t i = 0; i < rows; ++i) {
    MatrixBlock row(format, 1, columns);
    if (format.is_plain()) {
      for (float& value : values) value = dice.between(-1, 1);
      const float factor = dice.between(0.5F, 1) / length_of(values);
      for (float& value : values) value *= factor;
      row = plain_matrix(format, columns, values);
    } else {
      randomise_codes(dice, row);
      row.row_scales[0] = dice.between(0.5F, 1) / length_of(decode_matrix(row));
    }
    block.append(std::move(row));
  }
  return block;
}

MatrixId Trial::matrix(const MatrixBlock& block) { return builder.matrix_rows(weights.add(block), {0, block.rows}); }

VectorId Trial::random_vector(size_t size, float least, float most) {
  std::vector<float> values(size);
  for (float& value : values) value = dice.between(least, most);
  return builder.vector(weights.add(plain_matrix(kBf16, size, values), WeightRole::gain));
}

Program Trial::program_that_returns(Value out) const {
  ProgramBuilder copy = builder;
  const bool is_picked = ProgramBuilder(builder).finish()[out].rows == Rows::outputs;
  copy.sample(is_picked ? out : copy.pick_rows(out), {0, copy.width(out)});
  return std::move(copy).finish();
}

void Trial::check(Value out, const Script& script, double fast_tolerance) const {
  expect_like_oracle(program_that_returns(out), weights, script, fast_tolerance);
}

}  // namespace yoke
