// Rotation and attention.
#include <mlx/fast.h>

#include "backends/mlx/graph.h"

namespace yoke::mlx {
namespace {

// `heads` is [tokens][heads][1][2 * pairs].
mx::array rotate_unfused(const mx::array& heads, const mx::array& positions, const Rotation& rotation) {
  const mx::array angles = mx::expand_dims(positions, {1, 2, 3}) * array_of(rotation.frequencies);
  const int pairs = extent(rotation.frequencies.size()), axis = rotation.adjacent ? 4 : 3;
  const mx::Shape paired = rotation.adjacent ? mx::Shape{pairs, 2} : mx::Shape{2, pairs};
  const std::vector<mx::array> halves = mx::split(mx::unflatten(heads, 3, paired), 2, axis);
  const mx::array x = mx::squeeze(halves[0], axis), y = mx::squeeze(halves[1], axis);
  const mx::array cos = mx::cos(angles), sin = mx::sin(angles);
  return mx::flatten(mx::stack({x * cos - y * sin, x * sin + y * cos}, axis), 3, 4);
}

// From [tokens][heads * head_dim] to [1][heads][tokens][head_dim].
mx::array by_head(const mx::array& rows, size_t head_dim) {
  return mx::swapaxes(mx::reshape(rows, {1, rows.shape(0), -1, extent(head_dim)}), 1, 2);
}

mx::array attend(const op::Attention& attention, mx::array queries, const KeysAndValues& seen) {
  // MLX gives every KV head equally many query heads, so those that other ranks hold are stood in for by zeros.
  const size_t heads = queries.shape(1), kv_heads = seen.keys.shape(1);
  const bool is_ragged = kv_heads > 1 && heads != kv_heads * attention.heads_per_kv;
  const Range own = Range{0, heads}.shifted(attention.head_offset);
  if (is_ragged) {
    queries = mx::pad(queries, {1}, shape(own.begin), shape(kv_heads * attention.heads_per_kv - own.end));
  }
  // A lone token sees all that the cache gave it, and needs no mask.
  const bool is_lone = queries.shape(2) == 1;
  const int window = is_lone || attention.window == 0 ? -1 : extent(attention.window);
  const mx::array out = mx::fast::scaled_dot_product_attention(queries, seen.keys, seen.values, attention.scale, window,
                                                               is_lone ? "" : "causal");
  return is_ragged ? part_of(out, 1, own) : out;
}

}  // namespace

void add(Graph& g, const op::Rope& rope) {
  const Rotation& rotation = g.resident.program[rope.rotation];
  const size_t turned = 2 * rotation.frequencies.size();
  if (turned == 0) return g.set(rope.out, g[rope.in]);
  // Each token is a batch of its own, since MLX takes one position for each batch.
  const mx::array heads = mx::reshape(g[rope.in], {g[rope.in].shape(0), -1, 1, extent(rope.head_dim)});
  mx::array out = part_of(heads, 3, {0, turned});
  // A frequency that is one bit off moves the angle by 0.01 at position 100,000: too much for FP32, not for BF16.
  out = g[rope.rotation].exact || g.resident.type != mx::float32
            ? mx::fast::rope(out, extent(turned), rotation.adjacent, {}, 1, g.positions, g[rope.rotation].values)
            : rotate_unfused(out, g.positions, rotation);
  if (rotation.amplitude != 1) out = out * g.scalar(rotation.amplitude);
  if (turned != rope.head_dim) out = mx::concatenate({out, part_of(heads, 3, {turned, rope.head_dim})}, 3);
  g.set(rope.out, out);
}

void add(Graph& g, const op::Attention& attention) {
  std::vector<mx::array> outputs;
  Range rows;
  for (const SequenceStep& sequence : g.step.sequences) {
    rows = {rows.end, rows.end + sequence.tokens.size()};
    const auto heads_of = [&](Value value) { return by_head(part_of(g[value], 0, rows), attention.head_dim); };
    KvCache& cache = g.resident.caches[sequence.sequence][attention.out];
    const KeysAndValues seen =
        cache.append(sequence.position, {heads_of(attention.keys), heads_of(attention.values)}, attention.window);
    g.effects.insert(g.effects.end(), {seen.keys, seen.values});
    outputs.push_back(mx::swapaxes(attend(attention, heads_of(attention.queries), seen), 1, 2));
  }
  g.set(attention.out, mx::concatenate(std::move(outputs), 1));
}

}  // namespace yoke::mlx
