// These operations round nothing, so fast targets meet the tight tolerance too.
#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "unit/cpu/trial.h"

namespace yoke {
namespace {

constexpr std::array<size_t, 9> kWidths = {1, 3, 5, 8, 15, 16, 17, 33, 1031};
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

Script some_rows() { return Script(Trial::kTokens).add_chunks({1, 2, 200}); }

TEST(Embed, EveryFormatAndWidth) {
  for (const WeightFormat format : weight_formats()) {
    for (const size_t wanted : {1, 9, 65, 257, 1031}) {
      const size_t width = round_up(wanted, format.column_unit());
      SCOPED_TRACE(fmt::format("{}, width {}", format.name(), width));
      Trial t;
      t.check(t.input(t.random_matrix(format, Trial::kTokens, width)), some_rows());
    }
  }
}

TEST(Embed, TokensOfOtherRanksGiveZeros) {
  Trial t;
  t.check(t.input(t.random_matrix(kBf16, 17, 20), 23), some_rows());
}

TEST(Zeros, AreZeroInMemoryThatWasUsedBefore) {
  Trial t;
  t.builder.linear(t.random_input(33), t.matrix(t.random_matrix(kF32, 33, 33)));
  t.check(t.builder.zeros(33), some_rows());
}

TEST(Norm, EveryGroupSize) {
  for (const size_t group : kWidths) {
    SCOPED_TRACE(group);
    Trial t;
    const op::Norm settings{.gain = t.random_vector(group, -2, 2), .group = group, .epsilon = 1e-6F};
    t.check(t.builder.norm(t.random_input(3 * group), settings), some_rows());
  }
}

TEST(Norm, WithAndWithoutGainScaleAndGainFirst) {
  Trial t;
  const Value in = t.random_input(42);
  const VectorId gain = t.random_vector(21, 0.2F, 3);
  for (const op::Norm& settings :
       {op::Norm{.group = 21, .epsilon = 0.3F}, op::Norm{.group = 42, .epsilon = 0, .scale = -1.7F, .gain_first = true},
        op::Norm{.gain = gain, .group = 21, .epsilon = 0.3F, .scale = 0.4F},
        op::Norm{.gain = gain, .group = 21, .epsilon = 0.3F, .gain_first = true}}) {
    t.check(t.builder.norm(in, settings), some_rows());
  }
}

TEST(Norm, RowsOfZerosTinyHugeAndNan) {
  Trial t;
  const Value in = t.input(19, [&](size_t token, size_t column) {
    if (token % 5 == 4 && column == token % 19) return kNan;
    return std::array{0.0F, 1e-3F, 1e-20F, 1e15F, 1.0F}[token % 5] * t.dice.between(-1, 1);
  });
  t.check(t.builder.norm(in, {.group = 19, .epsilon = 1e-6F}), some_rows());
}

TEST(Gate, EveryWidthAndFarOutGates) {
  for (const size_t width : kWidths) {
    SCOPED_TRACE(width);
    Trial t;
    const Value in = t.random_input(width), gate = t.input(width, [&](size_t token, size_t) {
      return std::array{0.0F, 1.0F, 8.0F, 120.0F, 1e6F, kNan}[token % 6] * t.dice.between(-1, 1);
    });
    for (const auto activation : {op::Activation::silu, op::Activation::sigmoid}) {
      t.check(t.builder.gate(in, gate, activation), some_rows());
    }
  }
}

TEST(Mix, EveryWidth) {
  for (const size_t width : kWidths) {
    SCOPED_TRACE(width);
    Trial t;
    const Value stream = t.random_input(width), branch = t.random_input(width);
    t.check(t.builder.mix(stream, branch, t.random_vector(width, -2, 2), t.random_vector(width, -2, 2)), some_rows());
  }
}

TEST(Mix, AnAbsentGainIsOne) {
  Trial t;
  const Value stream = t.random_input(21), branch = t.random_input(21);
  t.check(t.builder.mix(stream, branch), some_rows());
  t.check(t.builder.mix(stream, branch, t.random_vector(21, -2, 2)), some_rows());
  t.check(t.builder.mix(stream, branch, {}, t.random_vector(21, -2, 2)), some_rows());
}

Rotation random_rotation(Dice& dice, size_t pairs, float amplitude, bool adjacent) {
  Rotation rotation{std::vector<float>(pairs), amplitude, adjacent};
  for (float& frequency : rotation.frequencies) frequency = std::exp(dice.between(-10, 0));
  return rotation;
}

TEST(Rope, WholeAndPartialHeadsAtNearAndFarPositions) {
  Script script(Trial::kTokens);
  script.add({{0, 0, 70}});
  script.add({{1, 131'000, 1}});
  script.add({{0, 70, 1}, {2, 4095, 5}, {1, 131'001, 1}});
  for (const auto& [head_dim, pairs] : {std::pair<size_t, size_t>{2, 1}, {24, 12}, {24, 3}, {35, 17}, {128, 64}}) {
    for (const bool adjacent : {false, true}) {
      SCOPED_TRACE(fmt::format("{} pairs of {}, adjacent: {}", pairs, head_dim, adjacent));
      Trial t;
      const Value in = t.random_input(3 * head_dim);
      t.check(t.builder.rope(in, random_rotation(t.dice, pairs, 1.25F, adjacent), head_dim), script);
    }
  }
}

TEST(Rope, RotationsOutliveTheProductsBetweenTheirUses) {
  Trial t;
  const std::array rotations = {random_rotation(t.dice, 8, 1, false), random_rotation(t.dice, 5, 1, true)};
  Value value = t.random_input(32);
  for (size_t i = 0; i < 5; ++i) {
    value = t.builder.linear(t.builder.rope(value, rotations[i % 2], 16), t.matrix(t.random_matrix(kF32, 32, 32)));
  }
  t.check(value, some_rows());
}

TEST(PickRows, BatchesOfEveryKindOfOutput) {
  Script script(Trial::kTokens);
  script.add({{2, 0, 5, Output::sample}, {0, 0, 3, Output::none}, {1, 0, 4}, {3, 0, 1, Output::sample}});
  script.add({{0, 3, 7, Output::none}});
  script.add({});
  script.add({{1, 4, 1, Output::sample}}).sequences[0].sampling = {.temperature = 1, .top_k = 5, .seed = 7};
  Trial t;
  t.check(t.random_input(37), script);
}

}  // namespace
}  // namespace yoke
