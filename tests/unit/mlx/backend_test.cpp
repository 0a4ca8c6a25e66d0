// What is particular to MLX: its formats, its fused rotation and 16-bit activations.
#include <gmock/gmock.h>

#include <cmath>

#include "base/floats.h"
#include "oracle/tiny_models.h"
#include "program/cost.h"
#include "unit/cpu/trial.h"

namespace yoke {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

// The relative L2 error of all the logits with BF16 activations.
double fast_error(const Program& program, const WeightSource& weights, const Script& script) {
  Target fast = targets()[0];
  fast.precise = false;
  const Results found = run_script(fast, program, weights, script);
  const Results expected = run_script(oracle_target(), program, weights, script);
  double error = 0, length = 0;
  for (size_t step = 0; step < expected.size(); ++step) {
    for (size_t i = 0; i < expected[step].logits.size(); ++i) {
      error += std::pow(found[step].logits.at(i) - expected[step].logits[i], 2);
      length += std::pow(expected[step].logits[i], 2);
    }
  }
  return std::sqrt(error / length);
}

// As for the CPU's fast path in the end-to-end tests.
constexpr double kFastError = 0.05;

// Every code, with weights of about 0.1 on both sides of zero.
MatrixBlock random_codes(Dice& dice, WeightFormat format, size_t rows, size_t columns) {
  MatrixBlock block(format, rows, columns);
  for (std::byte& code : block.codes) code = static_cast<std::byte>(dice.below(256));
  for (float& scale : block.row_scales) scale = dice.between(0.5F, 1);
  if (!format.has_biases()) {
    for (std::byte& scale : block.scales) {
      scale = static_cast<std::byte>(format.scale == Element::e8m0 ? dice.from_to(119, 122)
                                                                   : e4m3_from_float(dice.between(0.01F, 0.03F)));
    }
    return block;
  }
  const auto random_values = [&](float least, float most) {
    std::vector<float> values(rows * divide_up(columns, format.group));
    for (float& value : values) value = dice.between(least, most);
    return plain_matrix({format.scale, 8 * static_cast<uint32_t>(element_bytes(format.scale))}, 1, values).codes;
  };
  const auto levels = static_cast<float>(1 << format.bits);
  block.scales = random_values(0.1F / levels, 0.3F / levels);
  block.biases = random_values(-0.15F, -0.05F);
  return block;
}

TEST(Formats, EachOfMlxsInProductsAndLookups) {
  std::vector<WeightFormat> formats = {kMxfp4, kNvfp4, affine_format(4, 32, Element::f16),
                                       affine_format(8, 128, Element::f32)};
  for (const uint32_t bits : {2, 3, 4, 5, 6, 8}) formats.push_back(affine_format(bits));
  for (const WeightFormat format : formats) {
    SCOPED_TRACE(fmt::format("{} in groups of {}", format.name(), format.group));
    Trial t;
    const size_t columns = 3 * format.group;
    const MatrixBlock block = random_codes(t.dice, format, Trial::kTokens, columns);
    for (const Value out : {t.input(block), t.builder.linear(t.random_input(columns), t.matrix(block))}) {
      t.check(out, chunks({1, 40}));
      EXPECT_LT(fast_error(t.program_that_returns(out), t.weights, chunks({1, 40})), kFastError);
    }
  }
}

TEST(Formats, OthersAreRefusedByName) {
  const auto expect_refusal = [](WeightFormat format, size_t columns, const char* message) {
    Trial t;
    const Program program = t.program_that_returns(t.input(MatrixBlock(format, Trial::kTokens, columns)));
    EXPECT_THAT([&] { run_script(targets()[0], program, t.weights, chunks({1})); },
                ThrowsMessage<Error>(HasSubstr(message)));
  };
  expect_refusal(kBlockFp8, 128, "tensor weight0 is block fp8, for which MLX has no product");
  expect_refusal(affine_format(4, 16), 64, "is affine4 in groups of 16,");
}

TEST(Formats, RowsThatEndWithinAGroup) {
  for (const WeightFormat format : {kMxfp4, kMxfp8, affine_format(3)}) {
    Trial t;
    t.check(t.builder.linear(t.random_input(75), t.matrix(t.random_matrix(format, 9, 75))), chunks({1, 5}));
  }
}

// The chunk's triangular system is then as badly conditioned as it can be.
TEST(DeltaRule, ChunksOfOneRepeatedKeyThatIsNeverForgotten) {
  Trial t;
  const auto constant = [&](float value) { return t.input(1, [=](size_t, size_t) { return value; }); };
  const Value qkv = t.input(48, [&](size_t, size_t column) { return column < 32 ? 1 : t.dice.between(-1, 1); });
  const Value out = t.builder.delta_rule(
      {{}, qkv, constant(-20), constant(3), t.random_vector(1, -1, 0), t.random_vector(1, -1, 1), 16, 16, 1, 0});
  t.check(out, chunks({64, 200, 1}));
}

TEST(Formats, AMatrixThatLoadsInSeveralPieces) {
  Trial t;
  const MatrixBlock block = random_codes(t.dice, affine_format(8), 2100, 4096);
  t.check(t.input(block), Script(block.rows).add_chunks({200}));
}

// Reciprocals, as real frequencies are, go through the fused operation.
TEST(Rope, FrequenciesThatAreReciprocals) {
  Script script(Trial::kTokens);
  script.add({{0, 0, 70}});
  script.add({{0, 70, 1}, {2, 4095, 5}, {1, 131'001, 1}});
  for (const bool adjacent : {false, true}) {
    Rotation rotation{{}, 1.25F, adjacent};
    for (int i = 0; i < 12; ++i) rotation.frequencies.push_back(1 / std::pow(1e4F, static_cast<float>(i) / 12));
    for (const size_t head_dim : {24, 35}) {
      Trial t;
      t.check(t.builder.rope(t.random_input(3 * head_dim), rotation, head_dim), script);
    }
  }
}

TEST(Models, EveryFamilyPreciseAndFast) {
  for (const std::string& config : tiny_configs()) {
    for (const std::string& quantization : quantizations()) {
      SCOPED_TRACE(config + quantization);
      const RandomModel tiny(config, quantization);
      const Program program = tiny.whole_program();
      Script script(tiny.model->shape().vocabulary, ProgramCost(program, true).window());
      script.add({{0, 0, 63, Output::none}});
      script.add({{1, 0, 9}, {0, 63, 20}});
      script.add({{0, 83, 1}, {1, 9, 1}});
      expect_like_oracle(program, *tiny.weights, script, kTight);
      EXPECT_LT(fast_error(program, *tiny.weights, script), kFastError);
    }
  }
}

}  // namespace
}  // namespace yoke
