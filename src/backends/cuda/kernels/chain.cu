// A block holds a piece of one row in shared memory, as FP32. Each thread keeps to its own columns, so only norms and
// rotations need barriers.
#include <algorithm>

#include "backends/cuda/kernels/chain.h"
#include "backends/cuda/kernels/device.cuh"

namespace yoke::cuda {
namespace {

constexpr int kMostThreads = 512;
using Kind = Link::Kind;

template <int kCount>
struct alignas(4 * kCount) Values {
  float at[kCount];
};

template <int kCount>
__device__ inline Values<kCount> load_values(const View& view, size_t index) {
  if constexpr (kCount == 1) {
    return {load(view, index)};
  } else {
    if (!view.narrow) return static_cast<const Values<4>*>(view.data)[index / 4];
    const uint2 pairs = static_cast<const uint2*>(view.data)[index / 4];
    return {low_of(pairs.x), high_of(pairs.x), low_of(pairs.y), high_of(pairs.y)};
  }
}

template <int kCount>
__device__ inline void store_values(const View& view, size_t index, const Values<kCount>& values) {
  if constexpr (kCount == 1) {
    store(view, index, values.at[0]);
  } else if (view.narrow) {
    static_cast<uint2*>(view.data)[index / 4] = {pair_of(values.at[0], values.at[1]), pair_of(values.at[2], values.at[3])};
  } else {
    static_cast<Values<4>*>(view.data)[index / 4] = values;
  }
}

// kCount neighbouring columns go together.
template <int kCount>
struct Piece {
  using V = Values<kCount>;
  V* held;
  int row, first, columns;

  __device__ static V filled(float value) {
    V all;
#pragma unroll
    for (float& each : all.at) each = value;
    return all;
  }
  __device__ static V gains(const float* gain, int column) {
    return gain == nullptr ? filled(1) : reinterpret_cast<const V*>(gain)[column / kCount];
  }

  // Calls change(values, column) for this thread's columns.
  template <class Change>
  __device__ void each(Change change) const {
    for (int i = threadIdx.x; i * kCount < columns; i += blockDim.x) change(held[i], first + i * kCount);
  }

  // Likewise, with what fetch(column) returns as a third argument. Several fetches are in flight at once.
  template <class Fetch, class Change>
  __device__ void each_with(Fetch fetch, Change change) const {
    constexpr int kBatch = 3;
    for (int base = threadIdx.x; base * kCount < columns; base += kBatch * blockDim.x) {
      V fetched[kBatch];
#pragma unroll
      for (int j = 0; j < kBatch; ++j) {
        if (const int i = base + j * blockDim.x; i * kCount < columns) fetched[j] = fetch(first + i * kCount);
      }
#pragma unroll
      for (int j = 0; j < kBatch; ++j) {
        if (const int i = base + j * blockDim.x; i * kCount < columns) change(held[i], first + i * kCount, fetched[j]);
      }
    }
  }

  template <class Formula>
  __device__ void map(Formula formula) const {
    each([&](V& values, int) {
      V v = values;
#pragma unroll
      for (float& value : v.at) value = formula(value);
      values = v;
    });
  }

  __device__ void multiply_by(const float* gain, int period) const {
    each_with([&](int column) { return gains(gain, column % period); },
              [](V& values, int, V factors) {
#pragma unroll
                for (int i = 0; i < kCount; ++i) factors.at[i] *= values.at[i];
                values = factors;
              });
  }

  __device__ void read(const View& view, int from_row, int period) const {
    each_with([&](int column) { return load_values<kCount>(view, index_of(view, from_row, column < period ? column : column % period)); },
              [](V& values, int, V read) { values = read; });
  }

  __device__ void combine(const Link& link, int width) const {
    const float* weights = link.table + static_cast<size_t>(row) * link.table_pitch + link.size;
    each([&](V& values, int column) {
      V sum = filled(0);
#pragma unroll 4
      for (int slot = 0; slot < link.size; ++slot) {
        const V part = load_values<kCount>(link.view, index_of(link.view, row, slot * width + column));
#pragma unroll
        for (int i = 0; i < kCount; ++i) sum.at[i] += weights[slot] * part.at[i];
      }
      values = sum;
    });
  }

  // A lone group is shared by the block; several get a warp each.
  __device__ void norm(const Link& link) const {
    if (link.flag && link.gain != nullptr) multiply_by(link.gain, link.size);
    const float* gain = link.flag ? nullptr : link.gain;
    const bool is_lone = columns == link.size;
    const int team = is_lone ? blockDim.x : kLanes, member = threadIdx.x % team, length = link.size / kCount;
    if (!is_lone) __syncthreads();
    for (int group = threadIdx.x / team; group * link.size < columns; group += blockDim.x / team) {
      V* own = held + group * length;
      float squares = 0;
      for (int i = member; i < length; i += team) {
        const V values = own[i];
#pragma unroll
        for (const float value : values.at) squares += value * value;
      }
      squares = is_lone ? block_sum(squares) : warp_sum(squares);
      const float factor = link.b * rsqrtf(squares / static_cast<float>(link.size) + link.a);
#pragma unroll 3
      for (int i = member; i < length; i += team) {
        V values = gains(gain, i * kCount);
        const V before = own[i];
#pragma unroll
        for (int j = 0; j < kCount; ++j) values.at[j] *= before.at[j] * factor;
        own[i] = values;
      }
    }
    if (!is_lone) __syncthreads();
  }

  __device__ void gate(const Link& link) const {
    const size_t start = index_of(link.view, row, 0);
    each_with([&](int column) { return link.size == 1 ? filled(load(link.view, start)) : load_values<kCount>(link.view, start + column); },
              [&](V& values, int, V gates) {
                const V before = values;
#pragma unroll
                for (int i = 0; i < kCount; ++i) {
                  gates.at[i] = before.at[i] * (link.flag ? silu(gates.at[i]) : sigmoid(gates.at[i]));
                }
                values = gates;
              });
  }

  __device__ void mix(const Link& link) const {
    each_with([&](int column) { return load_values<kCount>(link.view, index_of(link.view, row, column)); },
              [&](V& values, int column, V other) {
                const V before = values, own_gain = gains(link.gain, column), other_gain = gains(link.table, column);
#pragma unroll
                for (int i = 0; i < kCount; ++i) {
                  // Unfused, so that the sum does not depend on which of its terms began the chain.
                  other.at[i] = __fadd_rn(__fmul_rn(own_gain.at[i], before.at[i]), __fmul_rn(other_gain.at[i], other.at[i]));
                }
                values = other;
              });
  }

  __device__ void rope(const Link& link) const {
    const int pairs = link.table_pitch;
    const float2* turns = reinterpret_cast<const float2*>(link.table) + static_cast<size_t>(row) * pairs;
    __syncthreads();
    for (int i = threadIdx.x; i < columns / link.size * pairs; i += blockDim.x) {
      const int pair = i % pairs;
      float* x = reinterpret_cast<float*>(held) + i / pairs * link.size + (link.flag ? 2 * pair : pair);
      float* y = x + (link.flag ? 1 : pairs);
      const float2 turn = turns[pair], before{*x, *y};
      *x = before.x * turn.x - before.y * turn.y, *y = before.x * turn.y + before.y * turn.x;
    }
    __syncthreads();
  }

  // Asks for the parts of a vector that this thread will read.
  __device__ void warm(const float* vector, int period) const {
    if (vector == nullptr) return;
    each([&](V&, int column) { asm volatile("prefetch.global.L1 [%0];" ::"l"(vector + column % period)); });
  }
};

struct Tiling {
  int columns[Chains::kMost];  // In a block's piece.
  bool has_few_rows;
};

// The grid is (rows, pieces, chains).
template <int kCount>
__global__ __maxnreg__(kCount == 4 ? 48 : 64) void run(const __grid_constant__ Chains all,
                                                       const __grid_constant__ Tiling tiling) {
  extern __shared__ __align__(16) float shared[];
  using V = Values<kCount>;
  let_next_kernel_begin();
  const Chain& chain = all.chains[blockIdx.z];
  const int row = blockIdx.x, first = blockIdx.y * tiling.columns[blockIdx.z];
  const Piece<kCount> piece{reinterpret_cast<V*>(shared), row, first, min(tiling.columns[blockIdx.z], chain.width - first)};
  const TokenRow token = all.tokens[row];
  std::byte* cached_keys = nullptr;
  for (int i = 0; i < chain.count; ++i) {
    const Link& link = chain.links[i];
    if (link.kind == Kind::append) cached_keys = keys_at(all.cache, token.sequence, 0, token.position);
    if (!tiling.has_few_rows) continue;
    piece.warm(link.gain, link.kind == Kind::norm ? link.size : chain.width);
    if (link.kind == Kind::mix) piece.warm(link.table, chain.width);
  }
  wait_for_previous_kernel();
  if (piece.columns <= 0) return;

  for (int i = 0; i < chain.count; ++i) {
    const Link& link = chain.links[i];
    switch (link.kind) {
      case Kind::zeros: piece.each([&](V& values, int) { values = piece.filled(0); }); break;
      case Kind::load:
      case Kind::pick:
      case Kind::repeat:
        piece.read(link.view, link.kind == Kind::pick ? token.picked : row, link.kind == Kind::repeat ? link.size : INT_MAX);
        break;
      case Kind::combine: piece.combine(link, chain.width); break;
      case Kind::norm: piece.norm(link); break;
      case Kind::gate: piece.gate(link); break;
      case Kind::mix: piece.mix(link); break;
      case Kind::rope: piece.rope(link); break;
      case Kind::scale_by_position: {
        const float factor = 1 + link.a * logf(static_cast<float>(1 + token.position / link.size));
        piece.map([&](float value) { return value * factor; });
        break;
      }
      case Kind::soft_cap: piece.map([&](float value) { return link.b * tanhf(link.a * value / link.b); }); break;
      case Kind::store:
        piece.each([&](V& values, int column) { store_values(link.view, index_of(link.view, row, column), V(values)); });
        break;
      case Kind::append: {
        const View page{cached_keys + (link.flag ? values_offset(all.cache) : 0), 0, all.cache.narrow};
        const int head_dim = all.cache.head_dim;
        piece.each([&](V& values, int column) {
          store_values(page, column / head_dim * kPageKeys * head_dim + column % head_dim, V(values));
        });
        break;
      }
    }
  }
}

__global__ void tabulate(const float* frequencies, int pairs, float amplitude, const TokenRow* tokens, float2* table) {
  begin_kernel();
  for (int i = threadIdx.x; i < pairs; i += blockDim.x) {
    float sine, cosine;
    sincosf(static_cast<float>(tokens[blockIdx.x].position) * frequencies[i], &sine, &cosine);
    table[static_cast<size_t>(blockIdx.x) * pairs + i] = {cosine * amplitude, sine * amplitude};
  }
}

bool goes_in_fours(const Chains& all, const Chain& chain) {
  return chain.width % 4 == 0 && std::all_of(chain.links, chain.links + chain.count, [&](const Link& link) {
           if (link.kind == Kind::append) return all.cache.head_dim % 4 == 0;
           return (link.kind != Kind::norm && link.kind != Kind::repeat) || link.size % 4 == 0;
         });
}

}  // namespace

int most_chain_span(const Queue& queue) { return (queue.shared_bytes - 1024) / static_cast<int>(sizeof(float)); }

void run_chains(const Queue& queue, const Chains& all, int rows) {
  // Few rows are spread thinly, for latency. Many give each thread several loads.
  Tiling tiling{.has_few_rows = rows <= queue.multiprocessors};
  const int wanted = tiling.has_few_rows ? 512 : 3072;
  int widest = 0, most_pieces = 0;
  bool in_fours = true;
  for (int i = 0; i < all.count; ++i) {
    const Chain& chain = all.chains[i];
    const int unit = chain.span * (chain.span % 4 == 0 ? 1 : 4);
    const int count = std::max(chain.width / std::max(wanted, unit), 1);
    tiling.columns[i] = std::min(pieces(chain.width, count * unit) * unit, chain.width);
    widest = std::max(widest, tiling.columns[i]);
    most_pieces = std::max(most_pieces, pieces(chain.width, std::max(tiling.columns[i], 1)));
    in_fours &= goes_in_fours(all, chain);
  }
  const int threads = std::clamp(pieces(widest, (tiling.has_few_rows ? 4 : 12) * kLanes) * kLanes, kLanes, kMostThreads);
  const dim3 blocks(rows, most_pieces, all.count);
  if (in_fours) return launch<run<4>>(queue, blocks, threads, widest * sizeof(float), all, tiling);
  launch<run<1>>(queue, blocks, threads, widest * sizeof(float), all, tiling);
}

void tabulate_rotation(const Queue& queue, const float* frequencies, int pairs, float amplitude, const TokenRow* tokens,
                       int rows, float* table) {
  launch<tabulate>(queue, rows, 64, 0, frequencies, pairs, amplitude, tokens, reinterpret_cast<float2*>(table));
}

}  // namespace yoke::cuda
