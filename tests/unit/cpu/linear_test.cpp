#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/floats.h"
#include "unit/cpu/trial.h"

namespace yoke {
namespace {

// Rounding moves an input of at most 1 by up to 1/254 (8-bit blocks; BF16 moves it less), evenly spread. Through a row
// of length 1 that is a standard deviation of 1/254/sqrt(3), and this is 6.5 of them.
constexpr double kRoundedProduct = 1.5e-2;

class Linear : public testing::TestWithParam<WeightFormat> {
 public:
  static size_t whole_groups(size_t columns) { return round_up(columns, GetParam().column_unit()); }

  // Once on inputs that no rounding changes, with a bias, and once on any, without.
  static void check(size_t rows, size_t columns, const Script& script) {
    columns = whole_groups(columns);
    SCOPED_TRACE(fmt::format("{} rows, {} columns", rows, columns));
    Trial exact, any;
    const MatrixBlock block = exact.random_matrix(GetParam(), rows, columns);
    const VectorId bias = exact.random_vector(rows, -1, 1);
    exact.check(exact.builder.linear(exact.exact_input(columns), exact.matrix(block), bias), script);
    any.check(any.builder.linear(any.random_input(columns), any.matrix(block)), script, kRoundedProduct);
  }
};

INSTANTIATE_TEST_SUITE_P(, Linear, testing::ValuesIn(weight_formats()), [](const auto& test) {
  std::string name = test.param.name();
  std::ranges::replace(name, ' ', '_');
  return name;
});

TEST_P(Linear, EveryTokenCount) {
  check(70, 83, chunks({1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 1, 47, 49, 97, 301}));
}

TEST_P(Linear, RowsAroundLanesAndTiles) {
  for (const size_t rows : {1, 3, 5, 7, 9, 15, 16, 17, 31, 33, 63, 64, 65, 129, 1031})
    check(rows, 40, chunks({1, 3, 13}));
}

TEST_P(Linear, ColumnsAroundStepsAndBlocks) {
  size_t previous = 0;
  for (const size_t columns : {1, 2, 7, 8, 9, 15, 17, 33, 63, 64, 65, 127, 129, 1023, 1024, 1025, 2047, 2048, 2049}) {
    if (std::exchange(previous, whole_groups(columns)) != whole_groups(columns)) check(19, columns, chunks({1, 3, 13}));
  }
}

TEST_P(Linear, SeveralBlocksOfColumnsAndRows) { check(201, 4201, chunks({1, 5, 13})); }

TEST_P(Linear, SeveralBlocksOfColumnsAndTokens) { check(33, 2100, chunks({131})); }

TEST_P(Linear, ASliceOfStackedRowsAndInnerColumns) {
  Trial t;
  const WeightSpec spec = t.weights.add(t.random_matrix(GetParam(), 90, 8 * whole_groups(16)));
  const Range columns = Range{1, 6}.scaled(whole_groups(16));
  const MatrixId slice = t.builder.matrix(spec, {{70, 89}, {3, 4}, {10, 40}}, columns);
  t.check(t.builder.linear(t.exact_input(columns.size()), slice), chunks({1, 9}));
}

TEST_P(Linear, AsATableToLookUp) {
  Trial t;
  t.check(t.input(t.random_matrix(GetParam(), Trial::kTokens, whole_groups(601))), chunks({200}));
}

TEST_P(Linear, OnPickedRowsOnly) {
  Trial t;
  const Value picked = t.builder.pick_rows(t.exact_input(whole_groups(64)));
  Script script(Trial::kTokens);
  script.add({{0, 0, 20, Output::none}});
  script.add({{0, 20, 30, Output::none}, {1, 0, 1}});
  script.add({{1, 1, 9}, {0, 50, 4, Output::none}, {2, 0, 2}});
  t.check(t.builder.linear(picked, t.matrix(t.random_matrix(GetParam(), 37, whole_groups(64)))), script);
}

TEST_P(Linear, ZerosStayZeroAndANanSpoilsOnlyItsRow) {
  Trial t;
  const Value in = t.input(whole_groups(64), [](size_t token, size_t column) {
    return token % 2 == 1 && column == token ? std::numeric_limits<float>::quiet_NaN() : 0;
  });
  t.check(t.builder.linear(in, t.matrix(t.random_matrix(GetParam(), 21, whole_groups(64)))), chunks({1, 1, 1, 4, 40}));
}

TEST_P(Linear, EachBlockOfInputsKeepsItsOwnScale) {
  Trial t;
  const Value in = t.input(256, [&](size_t token, size_t column) {
    const float whole = column % 16 == 5 ? 127 : static_cast<float>(t.dice.below(255)) - 127;
    return std::ldexp(whole, -7 - static_cast<int>((token + column / 16) % 5));
  });
  t.check(t.builder.linear(in, t.matrix(t.random_matrix(GetParam(), 21, 256))), chunks({1, 4, 40}));
}

TEST(Linears, EveryFormatSharesOneInput) {
  Trial t;
  const Value in = t.exact_input(384);
  std::vector<Value> outputs;
  for (const WeightFormat format : weight_formats()) {
    const size_t rows = 5 + 43 * outputs.size();
    const MatrixId weight = t.matrix(t.random_matrix(format, rows, 384));
    outputs.push_back(t.builder.linear(in, weight, t.random_vector(rows, -1, 1)));
  }
  for (const Value out : outputs) t.check(out, chunks({1, 2, 3, 4, 5, 6, 7, 100, 1}));
}

// Row i has the scale whose code is i, and a row scale that undoes it. Its first 16 columns are the 16 codes.
MatrixBlock every_nvfp4_scale() {
  MatrixBlock block(kNvfp4, 127, 48);
  for (size_t row = 0; row < block.rows; ++row) {
    for (size_t i = 0; i < 24; ++i)
      block.codes[row * 24 + i] = static_cast<std::byte>(0x10 + 0x22 * (i % 8) + i / 8 * row);
    std::fill_n(&block.scales[row * 3], 3, static_cast<std::byte>(row));
    block.row_scales[row] = row == 0 ? 1 : 1 / (20 * float_from_e4m3(row));
  }
  return block;
}

TEST(Nvfp4, EveryCodeWithEveryScaleSubnormalOnesIncluded) {
  Trial product, lookup;
  product.check(product.builder.linear(product.exact_input(48), product.matrix(every_nvfp4_scale())), chunks({1, 13}));
  lookup.check(lookup.input(every_nvfp4_scale()), Script(127).add_chunks({1000}));
}

TEST(Nvfp4, TheLargestProductsDoNotSaturate) {
  Trial t;
  MatrixBlock block(kNvfp4, 2, 128);
  std::fill_n(block.codes.begin(), 64, std::byte{0x77});
  std::fill_n(block.codes.begin() + 64, 64, std::byte{0xFF});
  std::ranges::fill(block.scales, std::byte{e4m3_from_float(448)});
  const Value in = t.input(128, [](size_t token, size_t) { return token % 2 == 0 ? 127.0F : -127.0F; });
  t.check(t.builder.linear(in, t.matrix(block)), chunks({1, 2, 13}));
}

TEST(F16, SubnormalWeights) {
  Trial t;
  std::vector<float> values(9 * 32);
  for (float& value : values) value = t.dice.between(-0x1p-14F, 0x1p-14F);
  const Value in = t.input(32, [&](size_t, size_t) { return t.dice.below(2) == 0 ? 4096.0F : -4096.0F; });
  t.check(t.builder.linear(in, t.matrix(plain_matrix(kF16, 32, values))), chunks({1, 13}));
}

}  // namespace
}  // namespace yoke
