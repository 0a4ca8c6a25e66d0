// The operations that need no positions.
#include <mlx/fast.h>

#include <algorithm>

#include "backends/mlx/graph.h"

namespace yoke::mlx {

void add(Graph& g, const op::Embed& embed) {
  const Range own = Range{0, g[embed.table].rows()}.shifted(embed.first_token);
  std::vector<int32_t> indices;
  std::vector<bool> is_own;
  for (const SequenceStep& sequence : g.step.sequences) {
    for (const TokenId token : sequence.tokens) {
      is_own.push_back(own.contains(token));
      indices.push_back(is_own.back() ? extent(token - own.begin) : 0);
    }
  }
  const auto own_count = static_cast<size_t>(std::count(is_own.begin(), is_own.end(), true));
  if (own_count == 0) return add(g, op::Zeros{embed.out});
  mx::array rows = g[embed.table].look_up(array_of(indices), g.resident.type);
  if (own_count != indices.size()) rows = mx::where(mx::expand_dims(array_of(is_own), 1), rows, g.scalar(0));
  g.set(embed.out, rows);
}

void add(Graph& g, const op::Zeros& zeros) { g.set(zeros.out, mx::zeros(g.shape_of(zeros.out), g.resident.type)); }

void add(Graph& g, const op::Norm& norm) {
  mx::array groups = mx::reshape(g[norm.in], shape(g[norm.in].size() / norm.group, norm.group));
  std::optional<mx::array> later_gain;
  if (norm.gain && norm.gain_first) groups = groups * g[*norm.gain];
  if (norm.gain && !norm.gain_first) later_gain = g[*norm.gain];
  const mx::array out = mx::fast::rms_norm(groups, later_gain, norm.epsilon);
  g.set(norm.out, norm.scale == 1 ? out : out * g.scalar(norm.scale));
}

void add(Graph& g, const op::Linear& linear) {
  const mx::array out = g[linear.weight].multiply(g[linear.in]);
  g.set(linear.out, linear.bias ? out + g[*linear.bias] : out);
}

void add(Graph& g, const op::Gate& gate) {
  const mx::array& x = g[gate.gate];
  if (gate.activation == op::Activation::silu) return g.set(gate.out, x * mx::sigmoid(x) * g[gate.in]);
  if (gate.activation == op::Activation::sigmoid) return g.set(gate.out, mx::sigmoid(x) * g[gate.in]);
  fail("the mlx device does not implement activation {}; use --device cpu", static_cast<int>(gate.activation));
}

void add(Graph& g, const op::Mix& mix) {
  const auto term = [&](Value value, std::optional<VectorId> gain) { return gain ? g[value] * g[*gain] : g[value]; };
  g.set(mix.out, term(mix.stream, mix.stream_gain) + term(mix.branch, mix.branch_gain));
}

void add(Graph& g, const op::PickRows& pick) {
  std::vector<int32_t> rows;
  size_t end = 0;
  for (const SequenceStep& sequence : g.step.sequences) {
    end += sequence.tokens.size();
    for (size_t row = end - sequence.output_rows(); row < end; ++row) rows.push_back(extent(row));
  }
  g.set(pick.out, rows.size() == end ? g[pick.in] : mx::take(g[pick.in], array_of(rows), 0));
}

// The choice itself is made on the host, after the evaluation.
void add(Graph& g, const op::Sample& sample) {
  if (g.output_rows != 0) g.logits = dense_floats(g[sample.logits]);
}

void add(Graph& g, const op::AllSum& sum) {
  g.set(sum.out, g[sum.in].size() == 0 ? g[sum.in] : g.resident.link->all_sum(g[sum.in]));
}

void add(Graph& g, const op::Send& send) {
  for (const size_t rank : send.ranks) g.resident.link->send(g[send.in], rank);
}

void add(Graph& g, const op::Receive& receive) {
  g.set(receive.out, g.resident.link->receive(g.shape_of(receive.out), g.resident.type, receive.rank));
}

}  // namespace yoke::mlx
