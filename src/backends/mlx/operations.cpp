// The operations that treat each row by itself, and need no positions.
#include <mlx/fast.h>

#include <algorithm>
#include <utility>

#include "backends/mlx/graph.h"

namespace yoke::mlx {
namespace {

mx::array sigmoid_gated(const mx::array& in, const mx::array& gate) { return mx::sigmoid(gate) * in; }

mx::array weighted_sum(const mx::array& a, const mx::array& a_gain, const mx::array& b, const mx::array& b_gain) {
  return mx::astype(a * a_gain + b * b_gain, a.dtype());
}

mx::array capped(const mx::array& in, const mx::array& slope, const mx::array& cap) {
  return mx::astype(mx::tanh(in * slope) * cap, in.dtype());
}

}  // namespace

void add(Graph& g, const op::Embed& embed) {
  std::vector<TokenId> tokens;
  for (const SequenceStep& sequence : g.step.sequences) {
    tokens.insert(tokens.end(), sequence.tokens.begin(), sequence.tokens.end());
  }
  const Range own = Range{0, g[embed.table].rows()}.shifted(embed.first_token);
  if (own.empty()) return add(g, op::Zeros{embed.out});
  g.arrays.inputs.push_back(
      {own, allocate(shape(tokens.size()), mx::uint32), allocate(shape(tokens.size(), 1), mx::bool_)});
  TokenInput& input = g.arrays.inputs.back();
  input.fill(tokens);
  const mx::array rows = g[embed.table].look_up(input.indices, g.resident.type);
  // In a team these tokens may yet be replaced by those of another rank.
  const bool has_all = g.resident.program.share.team.size() == 1 &&
                       std::ranges::all_of(tokens, [&](TokenId token) { return own.contains(token); });
  g.set(embed.out, has_all ? rows : mx::where(input.is_own, rows, mx::array(0, rows.dtype())));
}

void add(Graph& g, const op::Zeros& zeros) { g.set(zeros.out, mx::zeros(g.shape_of(zeros.out), g.resident.type)); }

void add(Graph& g, const op::Norm& norm) {
  mx::array groups = norm.group == g.width(norm.in) ? g.unrounded(norm.in) : g.unrounded_heads(norm.in, norm.group);
  std::optional<mx::array> gain;
  if (norm.gain) gain = groups.dtype() == mx::float32 ? g.floats(*norm.gain) : g[*norm.gain];
  if (gain && norm.gain_first) groups = groups * *std::exchange(gain, std::nullopt);
  const mx::array out = mx::fast::rms_norm(groups, gain, norm.epsilon);
  g.set_unrounded(norm.out, norm.scale == 1 ? out : scaled(out, mx::array(norm.scale)));
}

void add(Graph& g, const op::Linear& linear) {
  const mx::array out = g[linear.weight].multiply(g[linear.in]);
  g.set(linear.out, linear.bias ? out + g[*linear.bias] : out);
}

void add(Graph& g, const op::Gate& gate) {
  if (gate.activation == op::Activation::silu) return g.set(gate.out, silu_gated(g[gate.in], g[gate.gate]));
  g.set_unrounded(gate.out, fused<sigmoid_gated>(g.unrounded(gate.in), g.unrounded(gate.gate)));
}

// A gain near one has few digits in 16 bits, and the stream passes through every layer's. So they stay FP32.
void add(Graph& g, const op::Mix& mix) {
  if (!mix.stream_gain && !mix.branch_gain) return g.set(mix.out, g[mix.stream] + g[mix.branch]);
  const auto gain = [&](std::optional<VectorId> id) { return id ? g.floats(*id) : mx::array(1.0F); };
  g.set_unrounded(mix.out, fused<weighted_sum>(g.unrounded(mix.stream), gain(mix.stream_gain), g.unrounded(mix.branch),
                                               gain(mix.branch_gain)));
}

void add(Graph& g, const op::SoftCap& cap) {
  g.set(cap.out, fused<capped>(g[cap.in], mx::array(cap.scale / cap.cap), mx::array(cap.cap)));
}

void add(Graph& g, const op::PickRows& pick) {
  if (g.output_rows == g.rows(pick.in)) return g.set(pick.out, g[pick.in]);
  std::vector<int32_t> rows;
  for (size_t i = 0; i < g.spans.size(); ++i) {
    const size_t end = g.spans[i].end;
    for (size_t row = end - g.step.sequences[i].output_rows(); row < end; ++row) rows.push_back(extent(row));
  }
  g.set(pick.out, mx::take(g[pick.in], array_of(rows), 0));
}

// The choice itself is made on the host, after the evaluation.
void add(Graph& g, const op::Sample& sample) {
  if (g.output_rows == 0) return;
  std::ranges::move(g.arrays.logits.emplace(g[sample.logits], g.step).arrays(), std::back_inserter(g.arrays.outputs));
}

}  // namespace yoke::mlx
