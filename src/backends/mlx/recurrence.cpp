// The operations that carry a state from token to token. It stops before a Step's guesses, and their inputs are kept.
#include <mlx/fast.h>

#include <cmath>

#include "backends/mlx/delta_rule.h"
#include "backends/mlx/graph.h"

namespace yoke::mlx {
namespace {

constexpr float kLengthEpsilon = 1e-6F;

mx::array log_decay_of(const mx::array& a, const mx::array& bias, const mx::array& log_rate) {
  return -mx::exp(log_rate) * mx::logaddexp(a + bias, mx::array(0.0F));
}

mx::array update_rate(const mx::array& b, const mx::array& factor) { return mx::sigmoid(widened(b)) * factor; }

mx::array scaled_like(const mx::array& in, const mx::array& factor, const mx::array& typed) {
  return mx::astype(in * factor, typed.dtype());
}

// [tokens][key_heads][key_dim] each, with a mean square of one.
Arrays queries_and_keys(const mx::array& both, const op::DeltaRule& rule, const DeltaShape& sizes) {
  const mx::array heads = mx::reshape(both, {both.shape(0), -1, extent(rule.key_dim)});
  Arrays halves = mx::split(mx::fast::rms_norm(heads, {}, kLengthEpsilon / static_cast<float>(rule.key_dim)), 2, 1);
  if (halves[0].shape(1) == extent(sizes.key_heads)) return halves;
  std::vector<uint32_t> key_heads(sizes.heads);
  for (size_t head = 0; head < sizes.heads; ++head) key_heads[head] = (head + rule.head_offset) / rule.heads_per_key;
  for (mx::array& half : halves) half = mx::take(half, array_of(key_heads), 1);
  return halves;
}

// A copy, since a view would keep the rows of the whole Step.
mx::array kept_beyond_step(Graph& g, const mx::array& part) {
  return g.arrays.outputs.emplace_back(mx::contiguous(part));
}

DeltaOutputs run_delta_rule(const DeltaShape& sizes, bool is_fused, const DeltaInputs& in) {
  return (is_fused ? run_fused : in.tokens == 1 ? run_one_token : run_in_chunks)(sizes, in);
}

// `all` has a first axis of tokens.
DeltaInputs some_tokens(const DeltaInputs& all, Range rows, const mx::array& state) {
  const auto own = [&](const mx::array& each) { return part_of(each, 0, rows); };
  return {rows.size(), own(all.q), own(all.k), own(all.v), own(all.log_decay), own(all.beta), state};
}

}  // namespace

void add(Graph& g, const op::Convolution& convolution) {
  const size_t width = g.width(convolution.in), kept = convolution.length - 1;
  const mx::array in = mx::reshape(g.any_shape(convolution.in), shape(1, g.rows(convolution.in), width));
  const mx::array taps = mx::reshape(g[convolution.taps], shape(width, convolution.length, 1));
  Arrays outputs;
  for (size_t i = 0; i < g.spans.size(); ++i) {
    mx::array inputs = part_of(in, 1, g.spans[i]);
    if (kept != 0) {
      const size_t index = g.resident.cache.index_in_state(convolution.out);
      mx::array& state = g.arrays.states[i][index];
      inputs = mx::concatenate({state, inputs}, 1);
      const auto state_after = [inputs, kept, certain = g.step.sequences[i].certain_tokens()](size_t guesses) {
        return mx::contiguous(part_of(inputs, 1, Range{0, kept}.shifted(certain + guesses)));  // Or it keeps them all.
      };
      state = state_after(0);
      if (g.step.sequences[i].guesses != 0) g.arrays.replays[i][index] = state_after;
    }
    outputs.push_back(mx::conv1d(inputs, taps, /*stride=*/1, /*padding=*/0, /*dilation=*/1, /*groups=*/extent(width)));
  }
  g.set(convolution.out, silu(mx::concatenate(std::move(outputs), 1)));
}

// The fused norm leaves queries and keys sqrt(key_dim) long. A state that is smaller by that factor makes up for it,
// given a beta that is smaller by key_dim, and what remains goes on the output.
void add(Graph& g, const op::DeltaRule& rule) {
  const DeltaShape sizes = delta_shape(g.resident.program, rule);
  const auto key_dim = static_cast<float>(rule.key_dim);
  const Arrays parts = mx::split(widened(g[rule.qkv]), shape(g.width(rule.qkv) - g.width(rule.out)), 1);
  const Arrays qk = queries_and_keys(parts[0], rule, sizes);
  const mx::array log_decay = fused<log_decay_of>(g[rule.a], g.floats(rule.a_bias), g.floats(rule.log_rate));
  const mx::array beta = fused<update_rate>(g[rule.b], mx::array(1 / key_dim));
  const bool is_fused = g.resident.fused_delta_rules.contains(rule.out);
  Arrays outputs;
  const size_t index = g.resident.cache.index_in_state(rule.out);
  for (size_t i = 0; i < g.spans.size(); ++i) {
    mx::array& state = g.arrays.states[i][index];
    const DeltaInputs all{g.rows(rule.out), qk[0], qk[1], parts[1], log_decay, beta, state};
    const auto run = [&](const DeltaInputs& in) {
      const DeltaOutputs results = run_delta_rule(sizes, is_fused, in);
      outputs.push_back(mx::reshape(results.out, shape(in.tokens, sizes.heads, 1, sizes.value_dim)));
      return results.state;
    };
    const Range span = g.spans[i], guesses{span.end - g.step.sequences[i].guesses, span.end};
    if (guesses.begin != span.begin) state = run(some_tokens(all, {span.begin, guesses.begin}, state));
    if (guesses.empty()) continue;
    DeltaInputs guessed = some_tokens(all, guesses, state);
    for (mx::array* each : {&guessed.q, &guessed.k, &guessed.v, &guessed.log_decay, &guessed.beta}) {
      *each = kept_beyond_step(g, *each);
    }
    run(guessed);
    g.arrays.replays[i][index] = [sizes, is_fused, guessed](size_t count) {
      return run_delta_rule(sizes, is_fused, some_tokens(guessed, {0, count}, guessed.state)).state;
    };
  }
  const mx::array out = mx::concatenate(std::move(outputs), 0);
  g.set(rule.out, fused<scaled_like>(out, mx::array(1 / std::sqrt(key_dim)), g.any_shape(rule.b)));
}

}  // namespace yoke::mlx
