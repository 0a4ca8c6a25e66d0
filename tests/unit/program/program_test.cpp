// Shares, the builder's checks and the limits of a Step.
#include <algorithm>
#include <cmath>

#include "oracle/dice.h"
#include "oracle/failure.h"
#include "oracle/memory_weights.h"
#include "program/builder.h"
#include "program/step.h"

namespace yoke {
namespace {

using testing::ElementsAre;

std::vector<size_t> cut(size_t units, const std::vector<double>& proportions) { return apportion(units, proportions); }

TEST(Apportion, Examples) {
  EXPECT_THAT(cut(8, {3, 1}), ElementsAre(0, 6, 8));
  EXPECT_THAT(cut(8, {1, 1, 1}), ElementsAre(0, 3, 6, 8));
  EXPECT_THAT(cut(3, {1e15, 1e-9, 1}), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(cut(2, {1, 2, 3}), ElementsAre(0, 0, 1, 2));
  EXPECT_THAT(cut(0, {1, 2}), ElementsAre(0, 0, 0));
}

TEST(Apportion, NoMoveOfOneUnitWouldFinishSooner) {
  Dice dice;
  for (int trial = 0; trial < 3000; ++trial) {
    std::vector<double> speeds(dice.from_to(1, 9));
    for (double& speed : speeds) speed = std::exp(dice.between(-3, 3));
    const size_t units = dice.below(trial % 2 == 0 ? 20 : 200'000), least = units >= speeds.size() ? 1 : 0;
    const std::vector<size_t> bounds = cut(units, speeds);
    ASSERT_EQ(bounds.size(), speeds.size() + 1);
    ASSERT_TRUE(bounds.front() == 0 && bounds.back() == units && std::ranges::is_sorted(bounds)) << trial;
    const auto count = [&](size_t i) { return bounds[i + 1] - bounds[i]; };
    for (size_t from = 0; from < speeds.size(); ++from) {
      ASSERT_GE(count(from), least) << trial;
      for (size_t to = 0; to < speeds.size() && count(from) > least; ++to) {
        ASSERT_LE(count(from) / speeds[from], (count(to) + 1) / speeds[to]) << trial;
      }
    }
  }
}

TEST(Share, SplitsAtWholeUnitsWithAShortLastOne) {
  const Share share{.rank = 6, .team = {4, 7}, .proportions = {1, 1, 1}};
  EXPECT_THAT(share.boundaries(90, 16), ElementsAre(0, 32, 64, 90));
  EXPECT_EQ(share.split(90, 16), (Range{64, 90}));
  EXPECT_TRUE(share.split(20, 16).empty());
}

class Builder : public testing::Test {
 public:
  MemoryWeights weights;
  const WeightSpec packed = weights.add({kNvfp4, 8, 80}), gain = weights.add({kF32, 1, 5});
  ProgramBuilder builder{weights, {.team = {0, 2}, .proportions = {1, 1}}};
};

TEST_F(Builder, TheSameSliceIsDeclaredOnce) {
  const MatrixId id = builder.matrix_rows(packed, {0, 4});
  EXPECT_NE(builder.matrix_rows(packed, {0, 5}), id);
  EXPECT_NE(builder.matrix(packed, {{0, 4}}, {0, 16}), id);
  EXPECT_EQ(builder.matrix_rows(packed, {0, 4}), id);
  const Program program = std::move(builder).finish();
  EXPECT_EQ(program.matrices.size(), 3);
  EXPECT_EQ(program.weight_specs().size(), 1);
}

TEST_F(Builder, SlicesStayInsideAndKeepGroupsWhole) {
  EXPECT_EQ(builder.split_columns(packed), (Range{0, 48}));
  EXPECT_EQ(builder.split_columns(packed, 40), (Range{0, 80}));
  EXPECT_FAILURE(builder.matrix_columns(packed, {8, 32}), "cuts a quantisation group");
  EXPECT_FAILURE(builder.matrix_columns(packed, {0, 96}), packed.name);
  EXPECT_FAILURE(builder.matrix_rows(packed, {0, 9}), packed.name);
  EXPECT_FAILURE(builder.matrix_rows(packed, {3, 3}), packed.name);
}

TEST_F(Builder, WidthsAreChecked) {
  const Value six = builder.zeros(6), four = builder.zeros(4);
  const MatrixId matrix = builder.matrix_rows(packed, {0, 8});
  EXPECT_FAILURE(builder.linear(six, matrix), "has width 6; expected 80");
  EXPECT_FAILURE(builder.linear(builder.zeros(80), matrix, builder.vector(gain)), "has width 5; expected 8");
  EXPECT_FAILURE(builder.norm(six, {.group = 4}), "expected a multiple of 4");
  EXPECT_FAILURE(builder.norm(six, {.gain = builder.vector(gain), .group = 3}), "has width 5; expected 3");
  EXPECT_FAILURE(builder.gate(six, four, op::Activation::silu), "has width 4; expected 6");
  EXPECT_FAILURE(builder.mix(six, four), "has width 4; expected 6");
  EXPECT_FAILURE(builder.rope(six, {{1, 1}}, 3), "wider than its heads");
  EXPECT_FAILURE(builder.attention({{}, six, four, six, 2, 2, 1}), "the values has width 6; expected 4");
  EXPECT_FAILURE(builder.sample(six, {0, 5, 11}), "has width 6; expected 5");
}

TEST(WeightSlice, ReadsAcrossItsStackedRows) {
  MemoryWeights weights;
  const WeightSpec spec = weights.add(plain_matrix(kF32, 2, std::vector<float>{0, 1, 10, 11, 20, 21, 30, 31, 40, 41}));
  const WeightSlice slice{spec, kF32, {{3, 5}, {0, 2}}, {1, 2}};
  EXPECT_THAT(decode_matrix(slice.read(weights, {1, 3})), ElementsAre(41, 1));
  const VectorSlice vector{spec, kF32, {{6, 10}, {1, 2}}};
  EXPECT_THAT(vector.read(weights), ElementsAre(30, 31, 40, 41, 1));
}

TEST(StepLimits, AStepAtEveryLimitPassesAndOnePastAnyIsRefused) {
  const StepLimits limits{.tokens = 4, .output_rows = 3, .sequences = 2, .context = 100, .pages = {5, 0}};
  const Step full{{AssignPages{1, PagePool::full, 1, {4}}, FreeSequence{1}},
                  {{0, 98, {1, 2}, Output::logits}, {1, 0, {3, 4}, Output::sample}}};
  limits.check(full);
  const auto check_changed = [&](const std::function<void(Step&)>& change) {
    Step step = full;
    change(step);
    limits.check(step);
  };
  const auto check_command = [&](const CacheCommand& command) { limits.check({{command}, {}}); };
  EXPECT_FAILURE(check_changed([](Step& step) { ++step.sequences[0].position; }), "a context of 101");
  EXPECT_FAILURE(check_changed([](Step& step) { step.sequences[0].position = UINT32_MAX; }), "a context of");
  EXPECT_FAILURE(check_changed([](Step& step) { step.sequences[1].tokens.push_back(5); }), "a token count of 5");
  EXPECT_FAILURE(check_changed([](Step& step) { step.sequences[1].tokens.clear(); }), "no tokens");
  EXPECT_FAILURE(check_changed([](Step& step) { step.sequences[1].output = Output::logits; }), "an output count of 4");
  EXPECT_FAILURE(check_changed([](Step& step) { step.sequences[1].sequence = 2; }), "sequence 2");
  for (const Sampling& wrong : {Sampling{.temperature = -1}, Sampling{.top_p = 2}, Sampling{.min_p = std::nanf("")}}) {
    EXPECT_FAILURE(check_changed([&](Step& step) { step.sequences[1].sampling = wrong; }), "a step samples at");
  }
  EXPECT_FAILURE(check_command(FreeSequence{2}), "sequence 2");
  EXPECT_FAILURE(check_command(AssignPages{0, PagePool::full, 0, {5}}), "a page count of 6");
  EXPECT_FAILURE(check_command(AssignPages{0, PagePool::window, 0, {0}}), "a page count of 1");
  EXPECT_FAILURE(check_command(AssignPages{0, PagePool::full, 2, {0}}), "a page table of 3");
}

}  // namespace
}  // namespace yoke
