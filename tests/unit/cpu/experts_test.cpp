#include <gtest/gtest.h>

#include <cmath>

#include "unit/cpu/trial.h"

namespace yoke {
namespace {

// Two products in a row, each within the 1.5e-2 that linear_test.cpp derives.
constexpr double kRoundedExperts = 3e-2;

Script steps() {
  Script script = Script(Trial::kTokens).add_chunks({1, 1, 2, 7, 150});
  script.add({{1, 0, 5}, {0, 161, 1}});
  return script;
}

TEST(Route, EachScoringWithAndWithoutBiasAndNormalising) {
  for (const auto& [experts, chosen] : {std::pair<size_t, size_t>{1, 1}, {5, 5}, {7, 2}, {257, 8}}) {
    for (const op::Scoring scoring : {op::Scoring::softmax, op::Scoring::sigmoid}) {
      for (const bool plain : {true, false}) {
        Trial t;
        op::Route route{{}, t.random_input(experts), chosen, scoring, plain, plain ? 1 : 2.5F, plain ? 1 : 0.7F};
        if (!plain) route.selection_bias = t.random_vector(experts, -0.2F, 0.2F);
        t.check(t.builder.route(route), steps());
      }
    }
  }
}

TEST(Route, ATieGoesToTheLowerId) {
  Trial t;
  const Value logits = t.input(9, [](size_t token, size_t column) { return static_cast<float>((token + column) % 3); });
  t.check(t.builder.route({.logits = logits, .chosen = 4}), steps());
}

TEST(Route, ARoutersInputsAreNeverRounded) {
  Trial t;
  const WeightSpec router = t.weights.add(t.random_matrix(kBf16, 33, 200), WeightRole::router);
  t.check(t.builder.linear(t.random_input(200), t.builder.matrix_rows(router, {0, 33})), steps());
}

// The experts `held` of seven, three to a token.
void check_experts(const std::vector<WeightFormat>& formats, size_t width, size_t middle, Range held) {
  Trial t;
  const Value routes = t.builder.route({.logits = t.random_input(7), .chosen = 3});
  op::Experts experts{.in = t.random_input(width), .routes = routes, .first_expert = held.begin, .all_experts = 7};
  for (size_t i = 0; i < held.size(); ++i) {
    const auto matrix = [&](size_t which, size_t rows, size_t columns) {
      return t.matrix(t.random_matrix(formats[(i + which) % formats.size()], rows, columns));
    };
    experts.experts.push_back({matrix(0, middle, width), matrix(1, middle, width), matrix(2, 37, middle)});
  }
  const Value outputs = t.builder.experts(experts);
  t.check(outputs, steps(), kRoundedExperts);
  t.check(t.builder.combine(outputs, routes), steps(), kRoundedExperts);
}

TEST(Experts, AllSomeOrOneOfThem) {
  for (const Range held : {Range{0, 7}, Range{2, 6}, Range{6, 7}}) check_experts({kBf16}, 45, 71, held);
}

TEST(Experts, OfMixedFormats) { check_experts(weight_formats(), 128, 128, {0, 7}); }

TEST(Gate, OneForTheWholeRow) {
  for (const op::Activation activation : {op::Activation::sigmoid, op::Activation::silu}) {
    Trial t;
    t.check(t.builder.gate(t.random_input(37), t.random_input(1), activation), steps());
  }
}

TEST(SoftCap, FromNearZeroToSaturation) {
  for (const size_t width : {1, 17, 100}) {
    Trial t;
    const Value in = t.input(
        width, [&](size_t token, size_t) { return std::ldexp(t.dice.between(-1, 1), static_cast<int>(token) - 30); });
    t.check(t.builder.soft_cap(in, 0.3F, 20), steps());
  }
}

TEST(ScaleByPosition, AcrossPeriods) {
  Trial t;
  t.check(t.builder.scale_by_position(t.random_input(19), 0.4F, 11), steps());
}

}  // namespace
}  // namespace yoke
