// Routing, and experts as gathered products.
#include "backends/mlx/graph.h"

namespace yoke::mlx {
namespace {

// From this many choices on, sorting them by expert pays: MLX then reads an expert once for all of its tokens.
constexpr size_t kLeastChoicesToSort = 64;

mx::array scaled_sigmoid(const mx::array& logits, const mx::array& scale) { return mx::sigmoid(logits * scale); }

mx::array negated_sum(const mx::array& a, const mx::array& b) { return -(a + b); }

mx::array normalised(const mx::array& weights, const mx::array& sum) { return weights / (sum + 1e-15F); }

mx::array times(const mx::array& values, float factor) { return factor == 1 ? values : values * factor; }

Routes routes_of(const Graph& g, Value value) {
  if (const auto own = g.routes.find(value); own != g.routes.end()) return own->second;
  const Arrays halves = mx::split(g[value], 2, 1);
  return {mx::astype(halves[0], mx::uint32), halves[1]};
}

mx::array run(const ExpertBank& bank, const mx::array& in, const mx::array& indices, bool are_sorted) {
  const mx::array middle =
      silu_gated(bank.up.multiply(in, indices, are_sorted), bank.gate.multiply(in, indices, are_sorted));
  return bank.down.multiply(middle, indices, are_sorted);
}

// A graph's shapes are fixed before its routes are known, so the bank's last expert stands in for those of others.
mx::array run_as_chosen(const ExpertBank& bank, const mx::array& in, const mx::array& indices) {
  const mx::array rows = mx::expand_dims(in, {1, 2});
  if (!bank.indices) return run(bank, rows, indices, false);
  const mx::array last(static_cast<uint32_t>(bank.count - 1));
  const mx::array out = run(bank, rows, mx::minimum(indices, last), false);
  return mx::where(mx::expand_dims(indices <= last, {2, 3}), out, mx::array(0, out.dtype()));
}

// Choices of other banks' experts sort last. Learning how many they are costs an evaluation, and saves their products.
mx::array run_sorted(const ExpertBank& bank, const mx::array& in, const mx::array& indices, Evaluator& evaluator) {
  const mx::array choices = mx::flatten(indices), order = mx::argsort(choices), places = mx::argsort(order);
  size_t count = choices.size();
  if (bank.indices) {
    mx::array here = mx::sum(choices < mx::array(static_cast<uint32_t>(bank.count)));
    evaluator.start({here});
    evaluator.finish();
    count = here.item<int32_t>();
  }
  const auto zeros = [&](size_t rows) { return mx::zeros(shape(rows, 1, bank.down.rows()), in.dtype()); };
  if (count == 0) return zeros(choices.size());
  const mx::array own = part_of(order, 0, {0, count});
  const mx::array tokens = mx::floor_divide(own, mx::array(static_cast<uint32_t>(indices.shape(1))));
  const mx::array out = run(bank, mx::take(mx::expand_dims(in, 1), tokens, 0), mx::take(choices, own, 0), true);
  if (count == choices.size()) return mx::take(out, places, 0);
  return mx::take(mx::concatenate({out, zeros(1)}, 0), mx::minimum(places, mx::array(static_cast<uint32_t>(count))), 0);
}

}  // namespace

void add(Graph& g, const op::Route& route) {
  const mx::array logits = widened(g[route.logits]);
  const mx::array scores = route.scoring == op::Scoring::softmax
                               ? mx::softmax(times(logits, route.logit_scale), 1)
                               : fused<scaled_sigmoid>(logits, mx::array(route.logit_scale));
  // The sort is stable, which gives a tie to the lower id.
  const mx::array keys = route.selection_bias ? fused<negated_sum>(scores, g.floats(*route.selection_bias)) : -scores;
  const mx::array ids = part_of(mx::argsort(keys, 1), 1, {0, route.chosen});
  mx::array weights = mx::take_along_axis(scores, ids, 1);
  if (route.normalise) weights = fused<normalised>(weights, mx::sum(weights, 1, /*keepdims=*/true));
  weights = times(weights, route.weight_scale);
  g.routes.emplace(route.out, Routes{ids, weights});
  g.set(route.out, mx::concatenate({widened(ids), weights}, 1));  // Evaluated only if it goes to other ranks.
}

void add(Graph& g, const op::Experts& experts) {
  const mx::array in = g[experts.in], ids = routes_of(g, experts.routes).ids;
  std::optional<mx::array> sum;
  for (const ExpertBank& bank : g.resident.experts.at(experts.out)) {
    const mx::array indices = bank.indices ? mx::take(*bank.indices, ids, 0) : ids;
    const bool sorts = ids.size() >= kLeastChoicesToSort && !(bank.indices && g.is_decode());
    const mx::array out =
        sorts ? run_sorted(bank, in, indices, g.resident.evaluator) : run_as_chosen(bank, in, indices);
    sum = sum ? *sum + mx::reshape(out, sum->shape()) : out;
  }
  g.set(experts.out, sum.value());
}

// As a product, which is one kernel and sums in FP32.
void add(Graph& g, const op::Combine& combine) {
  const mx::array weights = mx::astype(routes_of(g, combine.routes).weights, g.resident.type);
  const mx::array outputs =
      mx::reshape(g.any_shape(combine.in), {weights.shape(0), weights.shape(1), extent(g.width(combine.out))});
  g.set(combine.out, mx::matmul(mx::expand_dims(weights, 1), outputs));
}

}  // namespace yoke::mlx
