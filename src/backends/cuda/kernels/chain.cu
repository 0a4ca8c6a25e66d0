// A team of threads, which is part of a warp or a block, keeps one span of a row in registers.
#include <algorithm>
#include <bit>

#include "backends/cuda/kernels/chain.h"
#include "backends/cuda/kernels/device.cuh"

namespace yoke::cuda {
namespace {

using Source = Chain::Source;

struct Teams {
  int spans[Chains::kMost];   // In columns.
  int shifts[Chains::kMost];  // A team has 2^shift lanes or, if this is negative, whole blocks.
};

// kCount neighbouring columns, which are loaded together.
template <int kCount>
struct alignas(4 * kCount) Values {
  float at[kCount];
};

template <int kCount>
__device__ inline Values<kCount> load_values(const View& view, size_t index) {
  if constexpr (kCount == 1) {
    return {load(view, index)};
  } else {
    if (!view.narrow) return *reinterpret_cast<const Values<4>*>(static_cast<const float*>(view.data) + index);
    const uint2 pairs = *reinterpret_cast<const uint2*>(static_cast<const uint16_t*>(view.data) + index);
    return {low_of(pairs.x), high_of(pairs.x), low_of(pairs.y), high_of(pairs.y)};
  }
}

template <int kCount>
__device__ inline void store_values(const View& view, size_t index, const Values<kCount>& v) {
  if constexpr (kCount == 1) {
    store(view, index, v.at[0]);
  } else if (view.narrow) {
    *reinterpret_cast<uint2*>(static_cast<uint16_t*>(view.data) + index) = {pair_of(v.at[0], v.at[1]),
                                                                            pair_of(v.at[2], v.at[3])};
  } else {
    *reinterpret_cast<Values<4>*>(static_cast<float*>(view.data) + index) = v;
  }
}

// One thread's kEach vectors of a span.
template <int kCount, int kEach>
struct Member {
  static constexpr int kValues = kCount * kEach;
  struct Held {
    Values<kCount> vectors[kEach];
    __device__ float& operator[](int i) { return vectors[i / kCount].at[i % kCount]; }
  };

  int shift;
  int first, length;   // The span's columns.
  int offset, stride;  // Of this thread's vectors in the span.

  __device__ Member(const Chain& chain, const Teams& teams) : shift(teams.shifts[blockIdx.z]) {
    const int span = teams.spans[blockIdx.z];
    if (shift < 0) {
      first = blockIdx.y * span, stride = blockDim.x * kCount, offset = threadIdx.x * kCount;
    } else {
      first = ((blockIdx.y * blockDim.x + threadIdx.x) >> shift) * span, stride = kCount << shift;
      offset = (threadIdx.x & ((1 << shift) - 1)) * kCount;
    }
    length = min(span, chain.width - first);
  }

  // Calls fetch(column in the span) for each vector that exists. The others are `absent`.
  template <class Fetch>
  __device__ Held gather(bool is_wanted, float absent, Fetch fetch) const {
    Held held;
#pragma unroll
    for (int i = 0; i < kValues; ++i) held[i] = absent;
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (is_wanted && offset + i * stride < length) held.vectors[i] = fetch(offset + i * stride);
    }
    return held;
  }
  __device__ Held read(const View& view, int row, int first_column) const {
    const size_t start = index_of(view, row, first_column);
    return gather(view.data != nullptr, 0, [&](int column) { return load_values<kCount>(view, start + column); });
  }
  __device__ Held gains(const float* gain, int first_column) const {
    return gather(gain != nullptr, 1,
                  [&](int column) { return *reinterpret_cast<const Values<kCount>*>(gain + first_column + column); });
  }
  // index(column in the span) says where in the view.
  template <class Index>
  __device__ void scatter(const View& view, const Held& held, Index index) const {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (offset + i * stride < length) store_values(view, index(offset + i * stride), held.vectors[i]);
    }
  }
  __device__ void write(const View& view, const Held& held) const {
    if (view.data == nullptr) return;
    const size_t start = index_of(view, blockIdx.x, first);
    scatter(view, held, [&](int column) { return start + column; });
  }

  __device__ float sum(float value) const {
    if (shift < 0) return block_sum(value);
#pragma unroll
    for (int level = 0; level < 5; ++level) {
      const float other = __shfl_xor_sync(kWholeWarp, value, 1 << level);
      if (level < shift) value += other;
    }
    return value;
  }

  __device__ void norm(const Chain::Norm& settings, Held& held, Held gain) const {
    float squares = 0;
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      const float before = held[i];
      held[i] *= gain[i];
      squares += settings.gain_first ? held[i] * held[i] : before * before;
    }
    const float mean = __fdividef(sum(squares), static_cast<float>(max(length, 1)));
    const float factor = settings.scale * rsqrtf(mean + settings.epsilon);
#pragma unroll
    for (int i = 0; i < kValues; ++i) held[i] *= factor;
  }

  __device__ Held source(const Chain& chain, int picked_row) const {
    const View& in = chain.in;
    if (chain.source == Source::repeat) {
      return gather(true, 0, [&](int column) {
        return load_values<kCount>(in, index_of(in, blockIdx.x, (first + column) % chain.period));
      });
    }
    if (chain.source != Source::combine) return read(in, chain.source == Source::pick ? picked_row : blockIdx.x, first);
    const float* weights =
        static_cast<const float*>(chain.routes.data) + index_of(chain.routes, blockIdx.x, chain.period);
    const float* parts = static_cast<const float*>(in.data) + index_of(in, blockIdx.x, first);
    return gather(true, 0, [&](int column) {
      Values<kCount> total{};
#pragma unroll 4
      for (int slot = 0; slot < chain.period; ++slot) {
        const auto part = *reinterpret_cast<const Values<kCount>*>(parts + slot * chain.width + column);
#pragma unroll
        for (int i = 0; i < kCount; ++i) total.at[i] += weights[slot] * part.at[i];
      }
      return total;
    });
  }

  // Partners meet in shared memory.
  __device__ void rotate(const Chain& chain, Held& held, Held own_factors, Held partner_factors) const {
    extern __shared__ __align__(16) float spans[];
    float* head = spans + (shift < 0 ? 0 : (threadIdx.x >> shift << shift) * kValues);
    scatter({head}, held, [](int column) { return column; });
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kValues; ++i) {
      const int column = offset + i / kCount * stride + i % kCount, pairs = chain.rotated_pairs;
      const int partner = pairs == 0 ? column ^ 1 : column < pairs ? column + pairs : column - pairs;
      held[i] =
          held[i] * own_factors[i] + (column < length && partner < length ? head[partner] * partner_factors[i] : 0);
    }
  }
};

// The grid is (rows, blocks for a row, chains).
template <int kCount, int kEach>
__global__ __maxnreg__(64) void run(const __grid_constant__ Chains all, const __grid_constant__ Teams teams) {
  constexpr int kValues = kCount * kEach;
  let_next_kernel_begin();
  const Chain& c = all.chains[blockIdx.z];
  const Member<kCount, kEach> m(c, teams);
  const int row = blockIdx.x;
  const TokenRow token = all.tokens[row];
  std::byte* const cached =
      c.append == Chain::Append::nothing ? nullptr : keys_at(all.cache, token.sequence, 0, token.position);
  wait_for_previous_kernel();

  auto held = m.source(c, token.picked);

  if (c.first_norm.is_used) m.norm(c.first_norm, held, m.gains(c.first_norm.gain, 0));
  m.write(c.after_norm, held);
  if (c.mixed_with.data != nullptr) {
    const auto scale = [](auto& values, auto factors) {
#pragma unroll
      for (int i = 0; i < kValues; ++i) values[i] = __fmul_rn(values[i], factors[i]);
    };
    // Not fused with the sum, which then does not depend on which of its terms began the chain.
    if (c.own_gain != nullptr) scale(held, m.gains(c.own_gain, m.first));
    auto added = m.read(c.mixed_with, row, m.first);
    if (c.other_gain != nullptr) scale(added, m.gains(c.other_gain, m.first));
#pragma unroll
    for (int i = 0; i < kValues; ++i) held[i] += added[i];
    m.write(c.after_mix, held);
  }
  if (c.second_norm.is_used) m.norm(c.second_norm, held, m.gains(c.second_norm.gain, 0));
  if (c.turns.data != nullptr) m.rotate(c, held, m.read(c.turns, row, 0), m.read(c.turns, row, c.span));
  if (c.growth_period != 0) {
    const int periods = token.position / c.growth_period;
    const float factor = 1 + c.growth * logf(static_cast<float>(1 + periods));
#pragma unroll
    for (int i = 0; i < kValues; ++i) held[i] *= factor;
  }
  if (c.gate.data != nullptr) {
    auto gate = c.gate_is_one_value
                    ? m.gather(false, load(c.gate, index_of(c.gate, row, 0)), [](int) { return Values<kCount>(); })
                    : m.read(c.gate, row, m.first);
#pragma unroll
    for (int i = 0; i < kValues; ++i) held[i] *= sigmoid(gate[i]) * (c.gate_is_silu ? gate[i] : 1);
  }
  if (c.cap != 0) {
#pragma unroll
    for (int i = 0; i < kValues; ++i) held[i] = c.cap * tanhf(held[i] * (c.cap_scale / c.cap));
  }
  m.write(c.outs[0], held);
  m.write(c.outs[1], held);
  if (cached == nullptr) return;
  const View page{cached + (c.append == Chain::Append::values ? values_offset(all.cache) : 0), 0, all.cache.narrow};
  const int head_dim = all.cache.head_dim;
  m.scatter(page, held,
            [&](int column) { return m.first + column + (m.first + column) / head_dim * (kPageKeys - 1) * head_dim; });
}

__global__ void tabulate(RotationShape rotation, const TokenRow* tokens, View turns) {
  begin_kernel();
  float* row = static_cast<float*>(turns.data) + index_of(turns, blockIdx.x, 0);
  for (int column = threadIdx.x; column < rotation.head_dim; column += blockDim.x) {
    float sine = 0, cosine = 1;
    if (column < 2 * rotation.pairs) {
      const int pair = rotation.adjacent ? column / 2 : column % rotation.pairs;
      const bool is_first = rotation.adjacent ? column % 2 == 0 : column < rotation.pairs;
      sincosf(static_cast<float>(tokens[blockIdx.x].position) * rotation.frequencies[pair], &sine, &cosine);
      cosine *= rotation.amplitude, sine *= is_first ? -rotation.amplitude : rotation.amplitude;
    }
    row[column] = cosine, row[rotation.head_dim + column] = sine;
  }
}

bool goes_in_fours(const Chains& all, const Chain& chain) {
  return chain.width % 4 == 0 && chain.span % 4 == 0 && (chain.source != Source::repeat || chain.period % 4 == 0) &&
         (chain.append == Chain::Append::nothing || all.cache.head_dim % 4 == 0);
}

template <int kCount, int kEach>
void launch_chains(const Queue& queue, const Chains& all, int rows, int widest_span) {
  constexpr int kValues = kCount * kEach, kWarpValues = kValues * kLanes;
  const int threads = widest_span > kWarpValues ? pieces(widest_span, kWarpValues) * kLanes : 4 * kLanes;
  Teams teams{};
  int blocks = 0;
  size_t shared_bytes = 0;
  for (int i = 0; i < all.count; ++i) {
    const Chain& chain = all.chains[i];
    const int span = teams.spans[i] = chain.span != 0 ? chain.span : kWarpValues, spans = pieces(chain.width, span);
    const int shift = teams.shifts[i] =
        span > kWarpValues ? -1 : static_cast<int>(std::bit_width(pieces(span, kValues) - 1U));
    blocks = std::max(blocks, shift < 0 ? spans : pieces(spans << shift, threads));
    if (chain.turns.data != nullptr) shared_bytes = threads * kValues * sizeof(float);
  }
  launch<run<kCount, kEach>>(queue, dim3(rows, blocks, all.count), threads, shared_bytes, all, teams);
}

}  // namespace

void run_chains(const Queue& queue, const Chains& all, int rows) {
  int span = 0;
  bool in_fours = true;
  for (int i = 0; i < all.count; ++i)
    span = std::max(span, all.chains[i].span), in_fours &= goes_in_fours(all, all.chains[i]);
  if (!in_fours && all.count == 1) return launch_chains<1, 8>(queue, all, rows, span);
  if (!in_fours) {
    for (int i = 0; i < all.count; ++i) run_chains(queue, {1, {all.chains[i]}, all.cache, all.tokens}, rows);
    return;
  }

  if (rows <= kShortTokens && run_brief_chains(queue, all, rows)) return;
  if (span <= 16 * 1024) return launch_chains<4, 4>(queue, all, rows, span);
  launch_chains<4, 8>(queue, all, rows, span);
}

void tabulate_rotation(const Queue& queue, const RotationShape& rotation, const TokenRow* tokens, int rows,
                       View turns) {
  launch<tabulate>(queue, rows, 128, 0, rotation, tokens, turns);
}

}  // namespace yoke::cuda
