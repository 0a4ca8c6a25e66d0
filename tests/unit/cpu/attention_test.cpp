#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "unit/cpu/trial.h"

namespace yoke {
namespace {

// Inputs are at most 1, and BF16 moves a query, a key or a value by at most 2^-9, and a weight by 2^-8 of itself. The
// scores, of about 1, move by some 2^-9 too, and the output is a mean of values under those weights.
constexpr double kRoundedAttention = 1e-2;

// Its key and value are infinite in the tests that draw tokens below it.
constexpr size_t kInfiniteToken = Trial::kTokens - 1;

struct Shape {
  size_t head_dim = 24, heads = 4, heads_per_kv = 2, head_offset = 0, window = 0;

  size_t kv_width() const { return divide_up(head_offset + heads, heads_per_kv) * head_dim; }
};

Value attend(Trial& t, const Shape& shape, Value queries, Value keys, Value values, float scale) {
  return t.builder.attention(
      {{}, queries, keys, values, shape.head_dim, shape.heads_per_kv, shape.head_offset, scale, shape.window});
}

// Whole scores and a scale of ln 2 make every weight a power of two, so BF16 holds all that it is given.
Value exact_attention(Trial& t, const Shape& shape) {
  const auto or_infinity = [](size_t token, float value) {
    return token == kInfiniteToken ? std::numeric_limits<float>::infinity() : value;
  };
  const auto sign = [&] { return t.dice.below(2) == 0 ? 1.0F : -1.0F; };
  const Value queries = t.input(shape.heads * shape.head_dim,
                                [&](size_t, size_t) { return t.dice.below(shape.head_dim) < 4 ? sign() : 0; });
  const Value keys = t.input(shape.kv_width(), [&](size_t token, size_t) { return or_infinity(token, sign()); });
  const Value values = t.input(shape.kv_width(), [&](size_t token, size_t) {
    return or_infinity(token, sign() * static_cast<float>(t.dice.below(256)) / 256);
  });
  return attend(t, shape, queries, keys, values, std::numbers::ln2_v<float>);
}

void check(const Shape& shape, const Script& script) {
  SCOPED_TRACE(fmt::format("{} heads of {}, {} to a KV head, offset {}, window {}", shape.heads, shape.head_dim,
                           shape.heads_per_kv, shape.head_offset, shape.window));
  Trial exact, any;
  exact.check(exact_attention(exact, shape), script);
  const Value queries = any.random_input(shape.heads * shape.head_dim);
  const Value keys = any.random_input(shape.kv_width()), values = any.random_input(shape.kv_width());
  any.check(attend(any, shape, queries, keys, values, 3 / std::sqrt(static_cast<float>(shape.head_dim))), script,
            kRoundedAttention);
}

Script paged_chunks(const std::vector<size_t>& counts, size_t window = 0) {
  return Script(kInfiniteToken, window).add_chunks(counts);
}

void make_infinite(Step& step) {
  for (SequenceStep& sequence : step.sequences) std::ranges::fill(sequence.tokens, kInfiniteToken);
}

TEST(Attention, HeadSizes) {
  for (const size_t head_dim : {2, 15, 24, 64, 80, 128, 256}) {
    check({.head_dim = head_dim, .heads = 2}, paged_chunks({1, 61, 1, 1, 1, 5, 60, 1}));
  }
}

TEST(Attention, EveryTokenCount) {
  for (const size_t heads_per_kv : {1, 3}) {
    check({.heads = 3, .heads_per_kv = heads_per_kv}, paged_chunks({1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13}));
  }
}

TEST(Attention, ChunksAroundBlocksOfQueriesAndKeys) {
  check({.heads = 1, .heads_per_kv = 1}, paged_chunks({95, 96, 64, 1, 1, 97, 301, 1}));
  check({}, paged_chunks({47, 48, 49, 111, 1, 1, 300}));
}

TEST(Attention, GroupsAndHeadOffsets) {
  for (const auto& [heads, heads_per_kv, offset] : std::vector<std::array<size_t, 3>>{
           {13, 1, 0}, {14, 7, 0}, {1, 4, 3}, {2, 8, 3}, {6, 4, 3}, {5, 3, 1}, {100, 100, 0}}) {
    check({.head_dim = 8, .heads = heads, .heads_per_kv = heads_per_kv, .head_offset = offset},
          paged_chunks({1, 66, 2, 1}));
  }
}

TEST(Attention, WindowsShorterAndLongerThanAPageAndAChunk) {
  for (const size_t window : {1, 2, 17, 63, 64, 65, 130, 300, 5000}) {
    check({.heads = 2, .window = window}, paged_chunks({3, 100, 24, 1, 1, 1, 40, 213, 1, 1, 7}, window));
  }
}

TEST(Attention, LayersOfDifferentWindowsKeepTheirOwnCaches) {
  Trial t;
  Value sum = exact_attention(t, {});
  for (const size_t window : {100, 0, 10}) sum = t.builder.mix(sum, exact_attention(t, {.window = window}));
  t.check(sum, paged_chunks({90, 90, 1, 90, 1}, 100));
}

TEST(Attention, BatchesThatMixPrefillAndDecode) {
  for (const size_t window : {0, 50}) {
    Script script(kInfiniteToken, window);
    script.add({{2, 0, 130}, {0, 0, 1}});
    script.add({{0, 1, 1}, {3, 0, 63}, {2, 130, 1}, {1, 0, 7, Output::none}});
    script.add({{3, 63, 1}, {1, 7, 1}, {2, 131, 1}, {0, 2, 1}});
    script.free(0);
    script.add({{3, 64, 1}, {0, 0, 100}, {1, 8, 5}});
    check({.window = window}, script);
  }
}

// With few heads and long sequences, threads share the keys of one head.
TEST(Attention, SplitKeys) {
  for (const size_t window : {0, 3, 200}) {
    for (const size_t heads : {2, 4, 10}) {
      Script script(kInfiniteToken, window);
      script.add({{0, 0, 380, Output::none}, {1, 0, 2}});
      for (size_t position = 380; position < 386; ++position) script.add({{0, position, 1}});
      script.add({{0, 386, 40}});
      script.add({{0, 426, 30}});
      script.add({{1, 2, 1}, {0, 456, 2}});
      check({.head_dim = 8, .heads = heads, .window = window}, script);
    }
  }
}

TEST(Attention, ScoresFarApartDoNotOverflow) {
  Trial t;
  const Shape shape{.head_dim = 16, .heads = 1, .heads_per_kv = 1};
  const Value queries = t.input(16, [](size_t token, size_t) { return token % 2 == 0 ? 8.0F : -8.0F; });
  const Value keys = t.input(16, [](size_t token, size_t) { return static_cast<float>(token + 100); });
  t.check(attend(t, shape, queries, keys, t.exact_input(16), 1), paged_chunks({5, 300, 1, 1}));
}

TEST(Attention, RecycledPagesThatHeldInfinities) {
  for (const size_t window : {0, 70}) {
    Script script(kInfiniteToken, window);
    make_infinite(script.add({{0, 0, 192, Output::none}}));
    script.free(0);
    script.add({{1, 0, 1}, {0, 0, 3}});
    script.add({{0, 3, 67}, {1, 1, 1}});
    Trial t;
    t.check(exact_attention(t, {.window = window}), script);
  }
}

TEST(Attention, OverwritingFromAnEarlierPosition) {
  Script script(kInfiniteToken);
  for (const auto& [position, count] :
       {std::pair<size_t, size_t>{0, 300}, {299, 1}, {259, 1}, {130, 3}, {64, 1}, {37, 120}, {0, 2}, {2, 1}}) {
    script.add({{0, position, count}});
  }
  check({}, script);
}

TEST(Attention, OverwritingInfinities) {
  Script script(kInfiniteToken);
  script.add({{0, 0, 20}});
  make_infinite(script.add({{0, 20, 150, Output::none}}));
  script.add({{0, 20, 1}});
  script.add({{0, 21, 50}});
  script.add({{0, 71, 1}});
  Trial t;
  t.check(exact_attention(t, {}), script);
}

}  // namespace
}  // namespace yoke
