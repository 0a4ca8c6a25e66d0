// Rotation and attention.
#include <mlx/fast.h>

#include <cmath>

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

// Between [tokens][heads][1][head_dim] and [1][heads][tokens][head_dim].
mx::array swap_token_axis(const mx::array& heads) {
  return heads.shape(0) == heads.shape(2) ? heads : mx::swapaxes(heads, 0, 2);
}

mx::array attend(const op::Attention& attention, mx::array queries, const KeysAndValues& seen, float scale) {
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
  const mx::array out =
      mx::fast::scaled_dot_product_attention(queries, seen.keys, seen.values, scale, window, is_lone ? "" : "causal");
  return is_ragged ? part_of(out, 1, own) : out;
}

}  // namespace

void add(Graph& g, const op::Rope& rope) {
  const Rotation& rotation = g.resident.program[rope.rotation];
  const size_t turned = 2 * rotation.frequencies.size();
  // Each token is a batch of its own, since MLX takes one position for each batch.
  mx::array heads = g.unrounded_heads(rope.in, rope.head_dim);
  if (turned == 0) return g.set_unrounded(rope.out, heads);
  // A frequency that is one bit off moves the angle by 0.01 at position 100,000: too much for FP32, not for BF16.
  if (g[rope.rotation].exact || g.resident.type != mx::float32) {
    heads = mx::fast::rope(heads, extent(turned), rotation.adjacent, {}, 1, g.positions, g[rope.rotation].values);
  } else {
    const mx::array rotated = rotate_unfused(part_of(heads, 3, {0, turned}), g.positions, rotation);
    heads = mx::slice_update(heads, rotated, {0, 0, 0, 0}, rotated.shape());
  }
  if (rotation.amplitude == 1) return g.set_unrounded(rope.out, heads);
  std::vector<float> amplitudes(turned, rotation.amplitude);
  amplitudes.resize(rope.head_dim, 1);
  g.set_unrounded(rope.out, scaled(heads, array_of(amplitudes)));
}

void add(Graph& g, const op::ScaleByPosition& scale) {
  std::vector<float> factors;
  for (const int32_t position : std::span(g.positions.data<int32_t>(), g.positions.size())) {
    const size_t periods = position / scale.period;
    factors.push_back(1 + scale.beta * std::log1p(static_cast<float>(periods)));
  }
  g.set_unrounded(scale.out, scaled(g.unrounded(scale.in), mx::array(factors.begin(), shape(factors.size(), 1))));
}

void add(Graph& g, const op::Attention& attention) {
  mx::array queries = g.unrounded_heads(attention.queries, attention.head_dim);
  const bool scales_first = queries.dtype() != g.resident.type;
  if (scales_first) queries = mx::astype(queries * mx::array(attention.scale), g.resident.type);
  const mx::array keys = g.heads(attention.keys, attention.head_dim);
  const mx::array values = g.heads(attention.values, attention.head_dim);
  Arrays outputs;
  for (size_t i = 0; i < g.spans.size(); ++i) {
    const auto own = [&](const mx::array& all) { return swap_token_axis(part_of(all, 0, g.spans[i])); };
    const KeysAndValues seen = g.resident.cache.append(attention, g.step.sequences[i], {own(keys), own(values)});
    g.arrays.outputs.insert(g.arrays.outputs.end(), {seen.keys, seen.values});
    outputs.push_back(swap_token_axis(attend(attention, own(queries), seen, scales_first ? 1 : attention.scale)));
  }
  g.set(attention.out, mx::concatenate(std::move(outputs), 0));
}

}  // namespace yoke::mlx
