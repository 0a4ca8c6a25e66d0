#include "backends/mlx/delta_rule.h"

#include <mlx/fast.h>
#include <mlx/primitives.h>

#include <algorithm>
#include <bit>

#include "backends/mlx/fusion.h"

namespace yoke::mlx {
namespace {

constexpr size_t kChunkTokens = 64;

mx::array transposed(const mx::array& matrices) { return mx::swapaxes(matrices, -1, -2); }

// `recalled` is S k, from before the decay.
mx::array updated(const mx::array& state, const mx::array& recalled, const mx::array& k, const mx::array& v,
                  const mx::array& log_decay, const mx::array& beta) {
  const mx::array decay = mx::exp(log_decay);
  return state * decay + beta * (v - recalled * decay) * k;
}

// Ones in the lower left quarter of each diagonal block of 2 * half rows.
mx::array lower_quarters(size_t size, size_t half) {
  std::vector<float> mask(size * size);
  for (size_t row = 0; row < size; ++row) {
    if (row / half % 2 == 1) std::fill_n(&mask[row * size + (row / half - 1) * half], half, 1);
  }
  return mx::array(mask.begin(), shape(size, size));
}

// The inverse of I + the part of `a` below its diagonal. The inverses of diagonal blocks are joined in pairs, which
// stays accurate for keys that repeat, where the terms of a power series would grow to 1e18 and cancel.
mx::array invert_unit_lower(const mx::array& a) {
  const size_t size = a.shape(-1);
  mx::array inverse = mx::eye(extent(size)) - a * lower_quarters(size, 1);
  for (size_t half = 2; half < size; half *= 2) {
    inverse = inverse - mx::matmul(mx::matmul(inverse, a * lower_quarters(size, half)), inverse);
  }
  return inverse;
}

}  // namespace

DeltaShape delta_shape(const Program& program, const op::DeltaRule& rule) {
  const size_t heads = program[rule.a].width, key_heads = divide_up(rule.head_offset + heads, rule.heads_per_key);
  const bool is_even = key_heads == 1 || heads == key_heads * rule.heads_per_key;
  return {is_even ? key_heads : heads, heads, rule.key_dim, rule.value_dim};
}

bool can_fuse(const DeltaShape& sizes, bool precise) {
  if (!fuses()) return false;
  if (mx::default_device() != mx::Device::gpu) return true;  // So that the call can be tested without one.
  if (precise) return false;  // The kernel for Neural Accelerators allows them to round its FP32 inputs.
  const mx::array key = mx::zeros(shape(sizes.key_heads, sizes.key_dim)), gate = mx::zeros(shape(sizes.heads));
  const mx::array value = mx::zeros(shape(sizes.heads, sizes.value_dim));
  const mx::array state = mx::zeros(shape(sizes.heads, sizes.value_dim, sizes.key_dim));
  const mx::array out = run_fused(sizes, {1, key, key, value, gate, gate, state}).out;
  return std::string_view(out.primitive().name()) == "GatedDeltaUpdate";
}

DeltaOutputs run_fused(const DeltaShape& sizes, const DeltaInputs& in) {
  const mx::Shape keys = shape(1, in.tokens, sizes.key_heads, sizes.key_dim), gates = shape(1, in.tokens, sizes.heads);
  const Arrays results = mx::fast::gated_delta_update(
      mx::reshape(in.q, keys), mx::reshape(in.k, keys),
      mx::reshape(in.v, shape(1, in.tokens, sizes.heads, sizes.value_dim)), mx::reshape(mx::exp(in.log_decay), gates),
      mx::reshape(in.beta, gates), mx::reshape(in.state, shape(1, sizes.heads, sizes.value_dim, sizes.key_dim)));
  return {results[0], results[1]};
}

DeltaOutputs run_one_token(const DeltaShape& sizes, const DeltaInputs& in) {
  const auto by_head = [&](const mx::array& values, size_t rows, size_t columns) {
    return mx::reshape(values, {extent(sizes.key_heads), -1, extent(rows), extent(columns)});
  };
  const mx::array before = by_head(in.state, sizes.value_dim, sizes.key_dim);
  const mx::array recalled = mx::matmul(before, by_head(in.k, sizes.key_dim, 1));
  const mx::array after =
      fused<updated>(before, recalled, by_head(in.k, 1, sizes.key_dim), by_head(in.v, sizes.value_dim, 1),
                     by_head(in.log_decay, 1, 1), by_head(in.beta, 1, 1));
  return {mx::matmul(after, by_head(in.q, sizes.key_dim, 1)), after};
}

// Within a chunk that starts from S, let u_i = beta_i * (v_i - the decayed state before token i times k_i). With D_ij
// for the decay from after token j through token i, and d_i for that from the chunk's start,
//
//   u_i = beta_i * (v_i - d_i S k_i - sum over j < i of D_ij (k_i . k_j) u_j),
//
// a triangular system whose matrix does not depend on S. So all chunks are solved at once, for the two other terms.
DeltaOutputs run_in_chunks(const DeltaShape& sizes, const DeltaInputs& in) {
  const size_t size = std::min(kChunkTokens, std::bit_ceil(in.tokens)), chunks = divide_up(in.tokens, size);
  // To [chunks][key_heads][heads_per_key or 1][size][width]. Tokens of zeros change nothing.
  const auto by_chunk = [&](const mx::array& values, size_t width) {
    mx::array rows = mx::reshape(values, {extent(in.tokens), -1});
    if (chunks * size != in.tokens) rows = mx::pad(rows, {0}, {0}, shape(chunks * size - in.tokens));
    const mx::Shape split{extent(chunks), extent(size), extent(sizes.key_heads), -1, extent(width)};
    return mx::transpose(mx::reshape(rows, split), {0, 2, 3, 1, 4});
  };
  const mx::array q = by_chunk(in.q, sizes.key_dim), k = by_chunk(in.k, sizes.key_dim);
  const mx::array log_decay = by_chunk(in.log_decay, 1), beta = by_chunk(in.beta, 1);

  // Each span is summed by itself, since a difference of running sums would lose small decays that follow large ones.
  const mx::array spans = mx::cumsum(log_decay * mx::tri(extent(size), extent(size), -1, mx::float32), -2);
  const mx::array between = mx::exp(spans) * mx::tri(extent(size), mx::float32);
  const mx::array since_start = mx::exp(mx::cumsum(log_decay, -2));
  const mx::array inverse = invert_unit_lower(beta * between * mx::matmul(k, transposed(k)));
  const mx::array from_values = mx::matmul(inverse, beta * by_chunk(in.v, sizes.value_dim));
  const mx::array from_state = mx::matmul(inverse, beta * since_start * k);
  const mx::array scores = between * mx::matmul(q, transposed(k));
  const mx::array decayed_queries = since_start * q;
  const Range last{size - 1, size};
  const mx::array decayed_keys = transposed(part_of(between, 3, last)) * k, whole_decay = part_of(since_start, 3, last);

  mx::array state =
      mx::reshape(in.state, shape(1, sizes.key_heads, sizes.heads_per_key(), sizes.value_dim, sizes.key_dim));
  Arrays outputs;
  for (size_t i = 0; i < chunks; ++i) {
    const auto own = [&](const mx::array& all) { return part_of(all, 0, {i, i + 1}); };
    const mx::array recall = transposed(state), u = own(from_values) - mx::matmul(own(from_state), recall);
    outputs.push_back(mx::matmul(own(decayed_queries), recall) + mx::matmul(own(scores), u));
    state = state * own(whole_decay) + mx::matmul(transposed(u), own(decayed_keys));
  }
  const mx::array out = mx::transpose(mx::concatenate(std::move(outputs), 0), {0, 3, 1, 2, 4});
  return {part_of(mx::reshape(out, {extent(chunks * size), -1}), 0, {0, in.tokens}), state};
}

}  // namespace yoke::mlx
