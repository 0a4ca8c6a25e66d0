// Weight formats, quantising and random weights.
#include <algorithm>
#include <cmath>
#include <limits>

#include "checkpoint/quantize.h"
#include "checkpoint/quantized_weights.h"
#include "checkpoint/random_weights.h"
#include "oracle/dice.h"
#include "oracle/failure.h"
#include "oracle/memory_weights.h"

namespace yoke {
namespace {

using testing::Each;
using testing::ElementsAre;

// From the formats' definitions.
double e2m1(unsigned code) {
  return (code < 8 ? 1 : -1) * std::array{0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0}[code % 8];
}
double e4m3(unsigned code) {
  return code < 8 ? std::ldexp(code, -9) : std::ldexp(8 + code % 8, static_cast<int>(code / 8) - 10);
}

// The nearest to `target` of the values of so many codes, by trying them all.
double nearest(double target, unsigned codes, const std::function<double(unsigned)>& value) {
  double best = value(0);
  for (unsigned code = 1; code < codes; ++code) {
    if (std::abs(value(code) - target) < std::abs(best - target)) best = value(code);
  }
  return best;
}

double least_error(double target, double scale) {
  return std::abs(nearest(target, 16, [&](unsigned code) { return e2m1(code) * scale; }) - target);
}

// Its groups of 16 differ in size by up to 2^26, which reaches subnormal and zero scales.
std::vector<float> uneven_values(size_t count) {
  Dice dice;
  std::vector<float> values;
  while (values.size() < count) {
    const float size = std::exp2(dice.between(-26, 0));
    for (int i = 0; i < 16; ++i) values.push_back(size * dice.between(-3, 3));
  }
  return values;
}

std::unique_ptr<WeightSource> to_nvfp4(const std::shared_ptr<const WeightSource>& source, const WeightSpec& spec) {
  return quantize_on_load(source, kNvfp4, measure_magnitudes(*source, {&spec, 1}, kNvfp4));
}

std::shared_ptr<const WeightSource> random_weights(const std::string& dtype) {
  return make_random_weights(Config::parse(R"({"dtype": ")" + dtype + "\"}", "config.json"));
}

void expect_the_same_under_slicing(const WeightSource& source, const WeightSpec& spec) {
  const std::vector<float> whole = decode_matrix(source.read(spec, {0, spec.rows()}, {0, spec.columns()}));
  const size_t unit = source.format_of(spec).column_unit();
  Dice dice;
  const auto random_range = [&](size_t count) {
    const size_t begin = dice.below(count);
    return Range{begin, dice.from_to(begin + 1, count)};
  };
  for (int trial = 0; trial < 100; ++trial) {
    const Range rows = random_range(spec.rows()), columns = random_range(spec.columns() / unit).scaled(unit);
    std::vector<float> expected;
    for (size_t row = rows.begin; row < rows.end; ++row) {
      std::copy_n(&whole[row * spec.columns() + columns.begin], columns.size(), std::back_inserter(expected));
    }
    ASSERT_EQ(decode_matrix(source.read(spec, rows, columns)), expected) << trial;
  }
}

TEST(MatrixBlock, DecodesCodesThatCrossBytesWithScalesAndBiases) {
  MatrixBlock block(affine_format(3, 4, Element::f32), 1, 8);
  block.codes = {std::byte{0b10'001'000}, std::byte{0b1'100'011'0}, std::byte{0b111'110'10}};  // 0 to 7.
  block.scales = plain_matrix(kF32, 2, std::array{2.0F, -1.0F}).codes;
  block.biases = plain_matrix(kF32, 2, std::array{0.5F, 10.0F}).codes;
  block.row_scales = {2};
  EXPECT_THAT(decode_matrix(block), ElementsAre(1, 5, 9, 13, 12, 10, 8, 6));
  EXPECT_EQ(block.format.row_bytes(8), 3 + 8 + 8);
}

// The plain scale is the nearest to a sixth of the group's largest magnitude.
TEST(Nvfp4, EveryCodeIsTheNearestAndNoScaleIsWorseThanThePlainOne) {
  constexpr size_t kRows = 60, kColumns = 320;
  const std::vector<float> values = uneven_values(kRows * kColumns);
  const auto largest_of = [](std::span<const float> some) {
    return std::abs(std::ranges::max(some, {}, [](float value) { return std::abs(value); }));
  };
  const MatrixBlock block = quantize(plain_matrix(kF32, kColumns, values), kNvfp4, largest_of(values));
  const double global = largest_of(values) / (6.0 * 448);
  ASSERT_THAT(block.row_scales, Each(testing::FloatEq(global)));
  EXPECT_THAT(block.scales, testing::IsSupersetOf({std::byte{0}, std::byte{1}, std::byte{7}, std::byte{126}}));

  const std::vector<float> decoded = decode_matrix(block);
  for (size_t first = 0; first < values.size(); first += 16) {
    const double scale = e4m3(std::to_integer<unsigned>(block.scales[first / 16])) * global;
    const double plain_scale = nearest(largest_of({&values[first], 16}) / 6.0 / global, 127, e4m3) * global;
    double squares = 0, plain_squares = 0;
    for (size_t i = first; i < first + 16; ++i) {
      const double value = e2m1(std::to_integer<unsigned>(block.codes[i / 2]) >> (i % 2 * 4) & 15) * scale;
      ASSERT_FLOAT_EQ(decoded[i], value) << i;
      // A near tie may go either way, since the quantiser works in FP32.
      ASSERT_LE(std::abs(value - values[i]), least_error(values[i], scale) + 1e-6 * std::abs(values[i])) << i;
      squares += std::pow(value - values[i], 2);
      plain_squares += std::pow(least_error(values[i], plain_scale), 2);
    }
    ASSERT_LE(squares, plain_squares * (1 + 1e-5)) << first;
  }
}

TEST(Nvfp4, TiesGoToEvenCodesAndZerosStayZero) {
  for (const auto& [tie, even] :
       {std::pair{0.25, 0}, {0.75, 1}, {-1.25, -1}, {1.75, 2}, {2.5, 2}, {-3.5, -4}, {5, 4}}) {
    std::vector<float> values(16, 4);  // With these and a 6, the best scale is one.
    values[0] = tie, values[1] = 6;
    EXPECT_EQ(decode_matrix(quantize(plain_matrix(kF32, 16, values), kNvfp4, 6 * 448))[0], even) << tie;
  }
  EXPECT_THAT(decode_matrix(quantize(MatrixBlock(kBf16, 2, 32), kNvfp4, 0)), Each(0));
}

TEST(Nvfp4, IsTheSameUnderSlicingWithAScaleForEachStackedMatrix) {
  std::vector<float> values = uneven_values(30 * 96);
  values[5] = 10, values[10 * 96] = -20, values.back() = 30;
  const auto source = std::make_shared<MemoryWeights>();
  WeightSpec spec = source->add(plain_matrix(kBf16, 96, values));
  expect_the_same_under_slicing(*to_nvfp4(source, spec), spec);
  spec.shape = {3, 10, 96};
  EXPECT_THAT(measure_magnitudes(*source, {&spec, 1}, kNvfp4).at(spec.name), ElementsAre(10, 20, 30));
  EXPECT_THAT(to_nvfp4(source, spec)->read(spec, {9, 11}, {0, 16}).row_scales, ElementsAre(10.0F / 2688, 20.0F / 2688));
  expect_the_same_under_slicing(*to_nvfp4(source, spec), spec);
}

TEST(Nvfp4, CoversOnlyMatricesOfWholeGroups) {
  const auto weights = quantize_on_load(random_weights("float16"), kNvfp4, {});
  EXPECT_EQ(weights->format_of({"w", {3, 32}}), kNvfp4);
  EXPECT_EQ(weights->format_of({"w", {32, 24}}), kF16);
  EXPECT_EQ(weights->format_of({"w", {3, 32}, WeightRole::router}), kF16);
  EXPECT_EQ(weights->format_of({"w", {32}, WeightRole::gain}), kF16);
  EXPECT_FAILURE(weights->read({"w", {3, 32}}, {0, 1}, {0, 16}), "was not measured");
  EXPECT_USAGE_ERROR(parse_quantization("q4_k"), "'q4_k'");
}

TEST(Nvfp4, ADamagedTensorIsRefused) {
  for (const float damage : {-std::numeric_limits<float>::infinity(), std::numeric_limits<float>::quiet_NaN()}) {
    std::vector<float> values = uneven_values(64);
    values[37] = damage;
    const auto source = std::make_shared<MemoryWeights>();
    EXPECT_FAILURE(to_nvfp4(source, source->add(plain_matrix(kBf16, 16, values))), "holds an infinity or NaN");
  }
}

TEST(RandomWeights, AreTheSameUnderSlicing) {
  const WeightSpec spec{"w", {2, 9, 80}};
  for (const auto& [dtype, format] : {std::pair{"bfloat16", kBf16}, {"float16", kF16}, {"float32", kF32}}) {
    EXPECT_EQ(random_weights(dtype)->format_of(spec), format);
    expect_the_same_under_slicing(*random_weights(dtype), spec);
    expect_the_same_under_slicing(*to_nvfp4(random_weights(dtype), spec), spec);
  }
}

TEST(RandomWeights, KeepTheVarianceOfTheirInputAndDifferByNameAndRow) {
  const auto weights = random_weights("float32");
  const auto read = [&](const WeightSpec& spec, Range rows) {
    return decode_matrix(weights->read(spec, rows, {0, 500}));
  };
  const WeightSpec spec{"a", {100, 500}};
  double sum = 0, squares = 0;
  for (const double value : read(spec, {0, 100})) {
    sum += value, squares += value * value;
    ASSERT_LE(std::abs(value), weights->largest_magnitude(spec, {0, 100}));
  }
  EXPECT_NEAR(sum, 0, 40);  // Both are four standard deviations.
  EXPECT_NEAR(squares, 100, 1.6);
  EXPECT_NE(read(spec, {0, 1}), read(spec, {1, 2}));
  EXPECT_NE(read(spec, {0, 1}), read({"b", {100, 500}}, {0, 1}));
  EXPECT_THAT(read({"a", {500}, WeightRole::gain}, {0, 1}), Each(testing::FloatNear(1, 0.125F)));
}

}  // namespace
}  // namespace yoke
