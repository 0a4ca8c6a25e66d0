// The oracle itself, against figures worked out by hand.
#include <gmock/gmock.h>

#include <numbers>

#include "unit/cpu/trial.h"

namespace yoke {
namespace {

class Oracle : public testing::Test {
 public:
  // Token i has row i.
  Value rows(size_t width, const std::vector<float>& values) { return t.input(plain_matrix(kF32, width, values)); }
  VectorId vector(const std::vector<float>& values) {
    return t.builder.vector(t.weights.add(plain_matrix(kF32, values.size(), values)));
  }

  // Runs the tokens 0, 1, 2... as far as `expected` goes.
  void expect(Value out, const std::vector<float>& expected) const {
    Script script(1);
    TokenId next = 0;
    for (TokenId& token : script.add({{0, 0, expected.size() / t.builder.width(out)}}).sequences[0].tokens)
      token = next++;
    const Results results = run_script(oracle_target(), t.program_that_returns(out), t.weights, script);
    EXPECT_THAT(results[0].logits, testing::Pointwise(testing::FloatNear(1e-6F), expected));
  }

  Trial t;
};

TEST_F(Oracle, Linear) {
  const MatrixId weight = t.matrix(plain_matrix(kBf16, 2, std::array{1.0F, 2.0F, 3.0F, 4.0F, 0.0F, -1.0F}));
  expect(t.builder.linear(rows(2, {10, 1}), weight, vector({1, 2, 3})), {13, 36, 2});
}

TEST_F(Oracle, Norm) {
  const Value in = rows(4, {1, 7, -5, 5});
  expect(t.builder.norm(in, {.gain = vector({1, 2}), .group = 2, .epsilon = 75, .scale = 3}), {0.3, 4.2, -1.5, 3});
  expect(t.builder.norm(rows(2, {2, 1}), {.gain = vector({0.5, 7}), .group = 2, .gain_first = true}), {0.2, 1.4});
}

TEST_F(Oracle, GateAndMix) {
  const float ln3 = std::log(3.0F);
  const Value in = rows(2, {4, 8}), gate = rows(2, {ln3, 0});
  expect(t.builder.gate(in, gate, op::Activation::sigmoid), {3, 4});
  expect(t.builder.gate(in, gate, op::Activation::silu), {3 * ln3, 0});
  expect(t.builder.mix(in, rows(2, {1, 2}), vector({2, 0.5}), vector({-1, 3})), {7, 10});
}

TEST_F(Oracle, Rope) {
  const Value in = rows(5, {1, 2, 3, 4, 5, 1, 2, 3, 4, 5});
  const std::vector<float> quarter_turn_and_none = {std::numbers::pi_v<float> / 2, 0};
  expect(t.builder.rope(in, {quarter_turn_and_none, 2}, 5), {2, 4, 6, 8, 5, -6, 4, 2, 8, 5});
  expect(t.builder.rope(in, {quarter_turn_and_none, 1, true}, 5), {1, 2, 3, 4, 5, -2, 1, 3, 4, 5});
}

TEST_F(Oracle, Attention) {
  // The first query head weighs the three keys 1:2:4, and the second, which reads the next KV head, equally.
  op::Attention settings{.queries = rows(2, {1, 1, 1, 1, 1, 1}),
                         .keys = rows(2, {0, 5, 1, 5, 2, 5}),
                         .values = rows(2, {3, 2, 0, 4, 1, 0}),
                         .head_dim = 1,
                         .heads_per_kv = 2,
                         .head_offset = 1,
                         .scale = std::numbers::ln2_v<float>};
  expect(t.builder.attention(settings), {3, 2, 1, 3, 1, 2});
  settings.window = 2;
  expect(t.builder.attention(settings), {3, 2, 1, 3, 2.0 / 3, 2});
}

}  // namespace
}  // namespace yoke
