// What is particular to MLX: its formats, its fused rotation, BF16 activations and a cache without pages.
#include <gmock/gmock.h>
#include <mlx/memory.h>

#include <cmath>

#include "base/floats.h"
#include "oracle/tiny_models.h"
#include "program/cost.h"
#include "unit/cpu/trial.h"

namespace yoke {
namespace {

namespace mx = ::mlx::core;
using testing::HasSubstr;
using testing::ThrowsMessage;

Script chunks(const std::vector<size_t>& counts, size_t window = 0) {
  return Script(Trial::kTokens, window).add_chunks(counts);
}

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
  expect_refusal(kFp8, 64, "tensor weight0 is fp8;");
  expect_refusal(affine_format(4, 16), 64, "is affine4 in groups of 16;");
  expect_refusal(kMxfp4, 48, "has 48 columns of mxfp4");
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
  for (const std::string& config : tiny_dense_configs()) {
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

// One head of attention, whose cache takes nearly all of the memory.
class Cache : public testing::Test {
 public:
  static constexpr size_t kWidth = 256, kTokenBytes = 2 * kWidth * sizeof(float);

  Value attention(size_t window) {
    const Value in = t.random_input(kWidth);
    return t.builder.attention({{}, in, in, t.random_input(kWidth), kWidth, 1, 0, 0.01F, window});
  }

  void start(size_t window) {
    mx::set_cache_limit(0);  // Or an array may be given a used buffer that is larger than it needs.
    mx::clear_cache();
    alone.connect({alone.address()});
    const StepLimits limits{.tokens = 100, .output_rows = 100, .sequences = 1, .context = 10'000};
    backend = targets()[0].make(t.program_that_returns(attention(window)), t.weights, {limits, true}, alone);
    bytes_at_start = mx::get_active_memory();
  }

  void run(uint32_t position, size_t count) {
    StepResult result;
    backend->run({{}, {{0, position, std::vector<TokenId>(count), Output::logits}}}, result);
  }

  size_t tokens_held() const { return (mx::get_active_memory() - bytes_at_start) / kTokenBytes; }

  Trial t;
  Group alone{GroupOptions()};
  std::unique_ptr<Backend> backend;
  size_t bytes_at_start = 0;
};

TEST_F(Cache, IsNotCopiedByADecodeStepAndIsFreed) {
  start(0);
  for (uint32_t position = 0; position < 900; position += 100) run(position, 100);
  mx::reset_peak_memory();
  for (uint32_t position = 900; position < 1000; ++position) run(position, 1);
  EXPECT_EQ(tokens_held(), 1024);
  EXPECT_LT(mx::get_peak_memory() - bytes_at_start, 1100 * kTokenBytes);

  StepResult result;
  backend->run({{FreeSequence{0}}, {}}, result);
  EXPECT_EQ(tokens_held(), 0);
}

TEST_F(Cache, OfAWindowDoesNotGrowAndRefusesWhatItLacks) {
  start(70);
  for (uint32_t position = 0; position < 2000; position += 100) {
    run(position, 100);
    EXPECT_EQ(tokens_held(), 256);
  }
  EXPECT_THAT([&] { run(1000, 1); }, ThrowsMessage<Error>(HasSubstr("needs the keys from 931 on")));
  EXPECT_THAT([&] { run(2001, 1); }, ThrowsMessage<Error>(HasSubstr("to 2000")));
}

// The head holds the page of positions 192 to 255 until position 325, so it may go back as far as 261.
TEST_F(Cache, OfAWindowResumesWhereverItsPagesWould) {
  Script script = chunks({256}, 70);
  script.add({{0, 256, 1}});
  script.add({{0, 257, 63}});
  script.add({{0, 320, 200}});
  script.add({{0, 261, 2}});
  t.check(attention(70), script);
}

}  // namespace
}  // namespace yoke
