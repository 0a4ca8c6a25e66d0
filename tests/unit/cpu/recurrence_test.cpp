#include <gtest/gtest.h>

#include "unit/cpu/trial.h"

namespace yoke {
namespace {

// Chunks shorter and longer than a convolution, sequences side by side, and a sequence begun again.
Script recurrent_steps() {
  Script script = Script(Trial::kTokens).add_chunks({1, 1, 2, 1, 70, 3});
  script.add({{2, 0, 2}, {0, 78, 1}, {1, 0, 9}});
  script.add({{1, 9, 1}, {2, 2, 1}, {0, 79, 1}});
  script.add({{0, 0, 2}, {2, 3, 20}});
  script.add({{0, 2, 1}});
  return script;
}

TEST(Convolution, AwkwardWidthsAndLengths) {
  for (const size_t width : {1, 15, 17, 100}) {
    for (const size_t length : {1, 2, 4, 7}) {
      SCOPED_TRACE(fmt::format("width {}, length {}", width, length));
      Trial t;
      const Value out = t.builder.convolution(t.random_input(width), t.random_vector(width * length, -1, 1), length);
      t.check(out, recurrent_steps());
      t.check(out, Script(Trial::kTokens).add_guesses());
    }
  }
}

struct Heads {
  size_t count, per_key, offset, key_dim, value_dim;
};

// `most_log_rate` sets how fast the state may decay.
void check_delta_rule(Heads heads, float most_log_rate) {
  SCOPED_TRACE(fmt::format("{} heads of {} by {}", heads.count, heads.key_dim, heads.value_dim));
  Trial t;
  const size_t key_heads = divide_up(heads.offset + heads.count, heads.per_key);
  const Value out = t.builder.delta_rule({
      .qkv = t.random_input(2 * key_heads * heads.key_dim + heads.count * heads.value_dim),
      .a = t.random_input(heads.count),
      .b = t.random_input(heads.count),
      .log_rate = t.random_vector(heads.count, most_log_rate - 2, most_log_rate),
      .a_bias = t.random_vector(heads.count, -1, 1),
      .key_dim = heads.key_dim,
      .value_dim = heads.value_dim,
      .heads_per_key = heads.per_key,
      .head_offset = heads.offset,
  });
  t.check(out, recurrent_steps());
  t.check(out, Script(Trial::kTokens).add_guesses());
}

TEST(DeltaRule, AwkwardHeads) {
  for (const Heads heads :
       {Heads{1, 1, 0, 1, 1}, Heads{6, 3, 0, 7, 17}, Heads{4, 3, 2, 33, 65}, Heads{2, 2, 0, 128, 128}}) {
    check_delta_rule(heads, -2);
  }
}

TEST(DeltaRule, AStateThatIsForgottenAtOnce) { check_delta_rule({3, 1, 0, 16, 16}, 7); }

}  // namespace
}  // namespace yoke
