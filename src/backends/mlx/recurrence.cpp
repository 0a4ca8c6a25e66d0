// The operations that carry a state from token to token.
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

}  // namespace

void add(Graph& g, const op::Convolution& convolution) {
  const size_t width = g.width(convolution.in), kept = convolution.length - 1;
  const mx::array in = mx::reshape(g.any_shape(convolution.in), shape(1, g.rows(convolution.in), width));
  const mx::array taps = mx::reshape(g[convolution.taps], shape(width, convolution.length, 1));
  Arrays outputs;
  for (size_t i = 0; i < g.spans.size(); ++i) {
    mx::array inputs = part_of(in, 1, g.spans[i]);
    if (kept != 0) {
      mx::array& state = g.arrays.states[i][g.resident.cache.index_in_state(convolution.out)];
      inputs = mx::concatenate({state, inputs}, 1);
      state = mx::contiguous(part_of(inputs, 1, Range{0, kept}.shifted(g.spans[i].size())));  // Or it keeps them all.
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
  for (size_t i = 0; i < g.spans.size(); ++i) {
    const size_t tokens = g.spans[i].size();
    const auto own = [&](const mx::array& all) { return part_of(all, 0, g.spans[i]); };
    mx::array& state = g.arrays.states[i][g.resident.cache.index_in_state(rule.out)];
    const auto run = is_fused ? run_fused : tokens == 1 ? run_one_token : run_in_chunks;
    const DeltaOutputs results =
        run(sizes, {tokens, own(qk[0]), own(qk[1]), own(parts[1]), own(log_decay), own(beta), state});
    outputs.push_back(mx::reshape(results.out, shape(tokens, sizes.heads, 1, sizes.value_dim)));
    state = results.state;
  }
  const mx::array out = mx::concatenate(std::move(outputs), 0);
  g.set(rule.out, fused<scaled_like>(out, mx::array(1 / std::sqrt(key_dim)), g.any_shape(rule.b)));
}

}  // namespace yoke::mlx
