// A block takes 16 lines through a part of their keys. Its warps take turns with runs of 16 keys, each through its own
// ring of copies. The number of keys is read on the device, so a graph serves any context.
#include <algorithm>

#include "backends/cuda/kernels/attention.cuh"

namespace yoke::cuda {
namespace {

constexpr int kWarps = 4, kThreads = kWarps * kLanes, kLines = 16, kKeys = 16, kJoinThreads = 256;

constexpr int stages_of(int dim) { return dim == 256 ? 2 : 3; }
// A line's partial result is its unnormalised output, its largest score, the sum of its weights, and padding.
constexpr int partial_floats(int dim) { return dim + 4; }

// Both grids have (KV heads * runs of lines, sequences) as y and z. The partial results are [z][y][part][line].
struct Work {
  Lines lines;
  int first_line;

  __device__ Work(const Attention& attention, const SequenceRows* sequences)
      : lines{attention, sequences[blockIdx.z], static_cast<int>(blockIdx.y) % attention.cache.kv_heads},
        first_line(blockIdx.y / attention.cache.kv_heads * kLines) {}
};

// Joins partial results, four columns at a time.
struct Joined {
  float4 out{};
  float largest = -INFINITY, total = 0;

  __device__ void add(float4 other, float other_largest, float other_total) {
    const float top = fmaxf(largest, other_largest), base = top == -INFINITY ? 0 : top;
    const float own = exp2f(largest - base), added = exp2f(other_largest - base);
    out = {out.x * own + other.x * added, out.y * own + other.y * added, out.z * own + other.z * added,
           out.w * own + other.w * added};
    largest = top, total = total * own + other_total * added;
  }
  template <int kDim>
  __device__ void add(const float* partial, int column) {
    const float2 state = *reinterpret_cast<const float2*>(partial + kDim);
    add(*reinterpret_cast<const float4*>(partial + column), state.x, state.y);
  }
  template <int kDim>
  __device__ void write(float* partial, int column) const {
    *reinterpret_cast<float4*>(partial + column) = out;
    if (column == 0) *reinterpret_cast<float2*>(partial + kDim) = {largest, total};
  }
};

template <int kDim>
__global__ __launch_bounds__(kThreads) void attend(const __grid_constant__ Attention attention,
                                                   const SequenceRows* sequences, float* partials) {
  constexpr int kStages = stages_of(kDim), kPitch = pitch_of(kDim), kStageBytes = 2 * kKeys * kPitch;
  constexpr int kFloats = partial_floats(kDim);
  extern __shared__ __align__(128) std::byte shared[];
  let_next_kernel_begin();
  const Work work(attention, sequences);
  const Lines& lines = work.lines;
  const int warp_index = threadIdx.x / kLanes, lane = threadIdx.x % kLanes, head_dim = attention.cache.head_dim;
  const int line_count = min(kLines, lines.count() - work.first_line);
  if (line_count <= 0) return wait_for_previous_kernel();

  const int end = lines.position(work.first_line + kLines - 1) + 1, first_run = lines.first_key(work.first_line) / kKeys;
  const int runs = pieces(end, kKeys) - first_run, share = pieces(runs, gridDim.x);
  const int begin_key = (first_run + blockIdx.x * share + warp_index) * kKeys;
  const int end_key = min(end, (first_run + (static_cast<int>(blockIdx.x) + 1) * share) * kKeys);
  const int turns = max(pieces(end_key - begin_key, kWarps * kKeys), 0);
  const uint32_t queries = shared_address(shared), ring = queries + kLines * kPitch + warp_index * kStages * kStageBytes;

  // Lane i finds the keys of turn i, and of every 32nd after it.
  const auto find = [&](int turn) {
    if (turn >= turns) return static_cast<std::byte*>(nullptr);
    return keys_at(attention.cache, lines.sequence.sequence, lines.kv_head, begin_key + turn * kWarps * kKeys);
  };
  const std::byte* found = find(lane);
  const auto keys_of = [&](int turn) {
    return reinterpret_cast<const std::byte*>(__shfl_sync(kWholeWarp, reinterpret_cast<uint64_t>(found), turn % kLanes));
  };
  const auto fill = [&](int turn) {
    if (turn < turns) {
      if (turn % kLanes == 0 && turn != 0) found = find(turn + lane);
      const std::byte* keys = keys_of(turn);
      const int written = end - begin_key - turn * kWarps * kKeys;
      const uint32_t to = ring + turn % kStages * kStageBytes;
      load_cached<kDim, kKeys, kLanes>(keys, head_dim, written, to);
      load_cached<kDim, kKeys, kLanes>(keys + values_offset(attention.cache), head_dim, written, to + kKeys * kPitch);
    }
    close_copy_group();
  };
  // The newest keys are still being written, but asking for them in the L2 cache does no harm.
  for (int turn = 0; turn < min(turns, 3 * 256 / kDim); ++turn) {
    const std::byte* keys = keys_of(turn);
    for (int offset = lane * 32; offset < kKeys * head_dim * 2; offset += kLanes * 32) {
      prefetch(keys + offset), prefetch(keys + values_offset(attention.cache) + offset);
    }
  }
  wait_for_previous_kernel();
  load_queries<kDim, kLines, kThreads>(lines, work.first_line, queries);
  for (int turn = 0; turn < kStages; ++turn) fill(turn);
  wait_for_copies<kStages - 1>();
  __syncthreads();

  WarpAttention<kDim, 1, kKeys> warp;
  for (int turn = 0; turn < turns; ++turn) {
    wait_for_copies<kStages - 1>();
    __syncwarp();
    const uint32_t keys = ring + turn % kStages * kStageBytes;
    warp.score(queries, keys);
    warp.mask(lines, work.first_line, begin_key + turn * kWarps * kKeys);
    warp.weigh(attention.scale);
    warp.add_values(keys + kKeys * kPitch);
    __syncwarp();
    fill(turn + kStages);
  }

  // Each warp's result takes the place of its ring.
  const auto result_of = [&](int w) { return reinterpret_cast<float*>(shared + kLines * kPitch + w * kStages * kStageBytes); };
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float* line = result_of(warp_index) + (half * 8 + lane / 4) * kFloats;
    const float total = warp_sum<4>(warp.total[0][half]);
    if (half * 8 + lane / 4 >= line_count) continue;
#pragma unroll
    for (int i = 0; i < kDim / 8; ++i) {
      reinterpret_cast<float2*>(line)[i * 4 + lane % 4] = {warp.out[0][i][half * 2], warp.out[0][i][half * 2 + 1]};
    }
    if (lane % 4 == 0) line[kDim] = warp.largest[0][half], line[kDim + 1] = total;
  }
  __syncthreads();
  float* out = partials + ((static_cast<size_t>(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x) * kLines * kFloats;
  for (int i = threadIdx.x; i < line_count * kDim / 4; i += kThreads) {
    const int line = i / (kDim / 4), column = i % (kDim / 4) * 4;
    Joined joined;
#pragma unroll
    for (int w = 0; w < kWarps; ++w) joined.add<kDim>(result_of(w) + line * kFloats, column);
    joined.write<kDim>(out + line * kFloats, column);
  }
}

// A block for each line. Teams of threads take turns with the parts.
template <int kDim>
__global__ void join(const __grid_constant__ Attention attention, const SequenceRows* sequences, const float* partials,
                     int parts) {
  constexpr int kTeams = kJoinThreads / (kDim / 4), kFloats = partial_floats(kDim);
  __shared__ __align__(16) float teams[kTeams][kFloats];
  let_next_kernel_begin();
  const Work work(attention, sequences);
  const ptrdiff_t index = work.lines.index(attention.out, work.first_line + blockIdx.x);
  wait_for_previous_kernel();
  if (index < 0) return;
  const int team = threadIdx.x / (kDim / 4), column = threadIdx.x % (kDim / 4) * 4;
  partials += ((static_cast<size_t>(blockIdx.z) * gridDim.y + blockIdx.y) * parts * kLines + blockIdx.x) * kFloats;
  Joined joined;
  constexpr int kBatch = kDim == 256 ? 9 : 5;  // Loads in flight at once.
  for (int first = team; first < parts; first += kBatch * kTeams) {
    float4 outs[kBatch];
    float2 states[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float* partial = partials + min(first + i * kTeams, parts - 1) * kLines * kFloats;
      outs[i] = *reinterpret_cast<const float4*>(partial + column);
      states[i] = *reinterpret_cast<const float2*>(partial + kDim);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i * kTeams < parts) joined.add(outs[i], states[i].x, states[i].y);
    }
  }
  joined.write<kDim>(teams[team], column);
  __syncthreads();
  if (team != 0 || column >= attention.cache.head_dim) return;
#pragma unroll
  for (int other = 1; other < kTeams; ++other) joined.add<kDim>(teams[other], column);
  const float factor = 1 / joined.total;
  store_two(attention.out, index + column, joined.out.x * factor, joined.out.y * factor);
  store_two(attention.out, index + column + 2, joined.out.z * factor, joined.out.w * factor);
}

int blocks_for_one_part(const Attention& attention, int tokens) {
  return attention.cache.kv_heads * pieces(tokens * attention.heads_per_kv, kLines);
}

// A batch gets several blocks for each multiprocessor, since its sequences differ in length.
int most_blocks(const Queue& queue, int sequences) { return queue.multiprocessors * (sequences == 1 ? 1 : 4); }

}  // namespace

size_t attention_partials(const Queue& queue, const Attention& attention, int sequences, int tokens) {
  const size_t blocks = std::max<size_t>(
      most_blocks(queue, sequences),
      static_cast<size_t>(sequences) * blocks_for_one_part(attention, std::min(tokens, kShortTokens)));
  size_t floats = 0;
  with_padded_dim(attention.cache.head_dim, [&](auto dim) { floats = blocks * kLines * partial_floats(dim.value); });
  return floats;
}

void attend_in_parts(const Queue& queue, const Attention& attention, SequenceList sequences, float* partials) {
  if (sequences.count == 0) return;
  const int height = blocks_for_one_part(attention, sequences.most_tokens);
  const int parts = std::max(most_blocks(queue, sequences.count) / (height * sequences.count), 1);
  with_padded_dim(attention.cache.head_dim, [&](auto dim) {
    const size_t shared_bytes = (kLines + kWarps * stages_of(dim.value) * 2 * kKeys) * pitch_of(dim.value);
    launch<attend<dim.value>>(queue, dim3(parts, height, sequences.count), kThreads, shared_bytes, attention,
                              sequences.entries, partials);
    const int lines = std::min(kLines, sequences.most_tokens * attention.heads_per_kv);
    launch<join<dim.value>>(queue, dim3(lines, height, sequences.count), kJoinThreads, 0, attention, sequences.entries,
                            static_cast<const float*>(partials), parts);
  });
}

}  // namespace yoke::cuda
