#include "backends/cuda/kernels/attention.cuh"

namespace yoke::cuda {
namespace {

// Registers hold two tiles of outputs for each warp, except of the widest heads.
constexpr int tiles_of(int dim) { return dim == 256 ? 1 : 2; }
constexpr int threads_of(int dim, int lines) { return lines / 16 / tiles_of(dim) * kLanes; }
constexpr int shared_bytes_of(int dim, int lines) { return (lines + 2 * kPageKeys) * pitch_of(dim); }

// The grid is (KV heads, runs of lines, sequences). A page's values load while its keys are scored, and the next
// page's keys while the values are added.
template <int kDim, int kLines>
__global__ __launch_bounds__(threads_of(kDim, kLines),
                             kDim == 256 ? 1 : 2) void attend(const __grid_constant__ Attention attention,
                                                              const SequenceRows* sequences) {
  constexpr int kTiles = tiles_of(kDim), kThreads = threads_of(kDim, kLines), kPitch = pitch_of(kDim);
  extern __shared__ __align__(128) std::byte shared[];
  begin_kernel();
  const Lines lines{attention, sequences[blockIdx.z], static_cast<int>(blockIdx.x)};
  const int first_line = (gridDim.y - 1 - blockIdx.y) * kLines;  // The longest work goes first.
  if (first_line >= lines.count()) return;
  const int lane = threadIdx.x % kLanes, warp_line = threadIdx.x / kLanes * kTiles * 16,
            own_line = first_line + warp_line;
  const int head_dim = attention.cache.head_dim, end = lines.position(first_line + kLines - 1) + 1;
  // All of this warp's lines see the keys between these two.
  const int seen_from = lines.first_key(own_line + kTiles * 16 - 1), seen_to = lines.position(own_line) + 1;
  const uint32_t queries = shared_address(shared), keys = queries + kLines * kPitch, values = keys + kPageKeys * kPitch;
  const auto page_at = [&](int key) { return keys_at(attention.cache, lines.sequence.sequence, lines.kv_head, key); };

  int key = lines.first_key(first_line) / kPageKeys * kPageKeys;
  const std::byte* page = page_at(key);
  QueryPieces<kDim, kLines, kThreads>(lines, first_line).copy(queries);
  load_cached<kDim, kPageKeys, kThreads>(page, head_dim, end - key, keys);
  close_copy_group();
  WarpAttention<kDim, kTiles, kPageKeys> warp;
  for (; key < end; key += kPageKeys) {
    const bool has_next = key + kPageKeys < end;
    wait_for_copies<0>();
    __syncthreads();
    load_cached<kDim, kPageKeys, kThreads>(page + values_offset(attention.cache), head_dim, end - key, values);
    close_copy_group();
    if (has_next) page = page_at(key + kPageKeys);
    warp.score(queries + warp_line * kPitch, keys);
    wait_for_copies<0>();
    __syncthreads();
    if (has_next) load_cached<kDim, kPageKeys, kThreads>(page, head_dim, end - key - kPageKeys, keys);
    close_copy_group();
    if (key < seen_from || key + kPageKeys > seen_to) warp.mask(warp.positions(lines, own_line), attention.window, key);
    warp.weigh(attention.scale);
    warp.add_values(values);
  }

#pragma unroll
  for (int i = 0; i < 2 * kTiles; ++i) {
    const float factor = 1 / warp.totals[i / 2][i % 2 * 2];
    const ptrdiff_t index = lines.index(attention.out, own_line + i * 8 + lane / 4);
#pragma unroll
    for (int column = 0; column < kDim; column += 8) {
      const float* two = warp.out[i / 2][column / 8] + i % 2 * 2;
      if (index < 0 || column >= head_dim) continue;
      store_two(attention.out, index + column + lane % 4 * 2, two[0] * factor, two[1] * factor);
    }
  }
}

template <int kDim, int kLines>
void launch_tiles(const Queue& queue, const Attention& attention, SequenceList sequences) {
  const dim3 blocks(attention.cache.kv_heads, pieces(sequences.most_tokens * attention.heads_per_kv, kLines),
                    sequences.count);
  launch<attend<kDim, kLines>>(queue, blocks, threads_of(kDim, kLines), shared_bytes_of(kDim, kLines), attention,
                               sequences.entries);
}

}  // namespace

void attend_in_tiles(const Queue& queue, const Attention& attention, SequenceList sequences) {
  with_padded_dim(attention.cache.head_dim, [&](auto dim) {
    if (shared_bytes_of(dim.value, 128) <= queue.shared_bytes) {
      launch_tiles<dim.value, 128>(queue, attention, sequences);
    } else if constexpr (shared_bytes_of(dim.value, 128) > kLeastSharedBytes) {
      launch_tiles<dim.value, 64>(queue, attention, sequences);
    }
  });
}

}  // namespace yoke::cuda
