#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "checkpoint/quantize.h"
#include "checkpoint/quantized_weights.h"
#include "checkpoint/random_weights.h"
#include "unit/formats/values.h"

namespace yoke {
namespace {

class Quantizer : public testing::TestWithParam<const char*> {
 protected:
  static WeightFormat format() { return parse_quantization(GetParam()); }

  static std::vector<float> round_trip(const std::vector<float>& values) {
    MatrixBlock block(kF32, 1, values.size());
    std::memcpy(block.codes.data(), values.data(), block.codes.size());
    return values_of(quantize(block, format(), block.largest_magnitude()));
  }
};

TEST_P(Quantizer, GivesASliceTheValuesOfTheWhole) {
  const WeightSpec weight{"experts.down_proj", {3, 37, 320}};
  const std::shared_ptr<const WeightSource> source = make_random_weights(Config::parse("{}", "config"));
  const auto weights = quantize_on_load(source, format(), {{weight.name, {0.1F, 0.2F, 0.3F}}});
  const MatrixBlock whole = weights->read(weight, {0, weight.rows()}, {0, weight.columns()});
  for (const Range rows : {Range{0, 1}, Range{30, 80}, Range{110, 111}}) {
    for (const Range columns : {Range{0, 64}, Range{128, 320}}) {
      EXPECT_EQ(values_of(weights->read(weight, rows, columns)), values_of(whole, rows, columns));
    }
  }
}

TEST_P(Quantizer, KeepsZerosAndConstants) {
  for (const float value : {0.0F, 1.0F, -0.75F}) {
    for (const float result : round_trip(std::vector<float>(128, value))) EXPECT_FLOAT_EQ(result, value);
  }
}

TEST_P(Quantizer, StaysFiniteAndCloseAtEveryMagnitude) {
  for (int exponent = -149; exponent <= 126; ++exponent) {
    std::vector<float> values(128);
    for (size_t k = 0; k < values.size(); ++k) values[k] = std::ldexp(std::sin(static_cast<float>(k)), exponent);
    const std::vector<float> results = round_trip(values);
    for (size_t k = 0; k < values.size(); ++k) {
      ASSERT_NEAR(results[k], values[k], std::max(std::ldexp(0.26F, exponent), 1e-34F)) << "at 2^" << exponent;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Formats, Quantizer, testing::Values("fp8", "nvfp4", "mxfp4", "affine4", "affine8"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace yoke
