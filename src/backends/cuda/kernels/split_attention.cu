// A block takes 16 lines through a part of their keys. Its warps take turns with runs of 16 keys, each through its own
// ring of copies. The number of keys is read on the device, so a graph serves any context.
#include <algorithm>

#include "backends/cuda/kernels/attention.cuh"

namespace yoke::cuda {
namespace {

constexpr int kWarps = 4, kThreads = kWarps * kLanes, kLines = 16, kKeys = 16, kJoinColumns = 32;

constexpr int shared_bytes_of(int dim, int stages) { return (kLines + kWarps * stages * 2 * kKeys) * pitch_of(dim); }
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

template <int kDim, int kStages>
__global__ __launch_bounds__(kThreads) void attend(const __grid_constant__ Attention attention,
                                                   const SequenceRows* sequences, float* partials) {
  constexpr int kPitch = pitch_of(kDim), kStageBytes = 2 * kKeys * kPitch;
  constexpr int kFloats = partial_floats(kDim);
  extern __shared__ __align__(128) std::byte shared[];
  let_next_kernel_begin();
  const Work work(attention, sequences);
  const Lines& lines = work.lines;
  const int warp_index = threadIdx.x / kLanes, lane = threadIdx.x % kLanes, head_dim = attention.cache.head_dim;
  const int line_count = min(kLines, lines.count() - work.first_line);
  if (line_count <= 0) return wait_for_previous_kernel();

  const int end = lines.position(work.first_line + kLines - 1) + 1,
            first_run = lines.first_key(work.first_line) / kKeys;
  const int runs = pieces(end, kKeys) - first_run, share = pieces(runs, gridDim.x);
  const int begin_key = (first_run + blockIdx.x * share + warp_index) * kKeys;
  const int end_key = min(end, (first_run + (static_cast<int>(blockIdx.x) + 1) * share) * kKeys);
  const int turns = max(pieces(end_key - begin_key, kWarps * kKeys), 0);
  const uint32_t queries = shared_address(shared),
                 ring = queries + kLines * kPitch + warp_index * kStages * kStageBytes;

  // Lane i finds the keys of turn i, and of every 32nd after it.
  const auto find = [&](int turn) {
    if (turn >= turns) return static_cast<std::byte*>(nullptr);
    return keys_at(attention.cache, lines.sequence.sequence, lines.kv_head, begin_key + turn * kWarps * kKeys);
  };
  const std::byte* found = find(lane);
  const auto copy = [&](int turn) {
    if (turn % kLanes == 0 && turn != 0) found = find(turn + lane);
    const std::byte* keys = from_lane(found, turn % kLanes);
    const int written = end - begin_key - turn * kWarps * kKeys;
    const uint32_t to = ring + turn % kStages * kStageBytes;
    load_cached<kDim, kKeys, kLanes>(keys, head_dim, written, to);
    load_cached<kDim, kKeys, kLanes>(keys + values_offset(attention.cache), head_dim, written, to + kKeys * kPitch);
  };
  // The keys of earlier Steps need not wait for the kernel that appends this one's.
  const int first_turns = min(turns, kStages);
  const int early_turns =
      min(first_turns, pieces(max(lines.sequence.position - begin_key - kKeys + 1, 0), kWarps * kKeys));
#pragma unroll 1
  for (int turn = 0; turn < early_turns; ++turn) copy(turn);
  using Warp = WarpAttention<kDim, 1, kKeys>;
  const QueryPieces<kDim, kLines, kThreads> query_pieces(lines, work.first_line);
  const auto positions = Warp::positions(lines, work.first_line);
  float* const out =
      settled(partials +
              ((static_cast<size_t>(blockIdx.z) * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x) * kLines * kFloats);
  wait_for_previous_kernel();
  query_pieces.copy(queries);
#pragma unroll 1
  for (int turn = early_turns; turn < first_turns; ++turn) copy(turn);
  for (int turn = 0; turn < kStages; ++turn) close_copy_group();
  wait_for_copies<kStages - 1>();
  __syncthreads();

  Warp warp;
  for (int turn = 0; turn < turns; ++turn) {
    wait_for_copies<kStages - 1>();
    __syncwarp();
    const uint32_t keys = ring + turn % kStages * kStageBytes;
    warp.score(queries, keys);
    warp.mask(positions, attention.window, begin_key + turn * kWarps * kKeys);
    warp.weigh(attention.scale);
    warp.add_values(keys + kKeys * kPitch);
    __syncwarp();
    if (turn + kStages < turns) copy(turn + kStages);
    close_copy_group();
  }

  // Each warp's result takes the place of its ring.
  const auto result_of = [&](int w) {
    return reinterpret_cast<float*>(shared + kLines * kPitch + w * kStages * kStageBytes);
  };
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float* line = result_of(warp_index) + (half * 8 + lane / 4) * kFloats;
    if (half * 8 + lane / 4 >= line_count) continue;
#pragma unroll
    for (int i = 0; i < kDim / 8; ++i) {
      reinterpret_cast<float2*>(line)[i * 4 + lane % 4] = {warp.out[0][i][half * 2], warp.out[0][i][half * 2 + 1]};
    }
    if (lane % 4 == 0) line[kDim] = warp.largest[0][half], line[kDim + 1] = warp.totals[0][half * 2];
  }
  __syncthreads();
  for (int i = threadIdx.x; i < line_count * kDim / 4; i += kThreads) {
    const int line = i / (kDim / 4), column = i % (kDim / 4) * 4;
    float top = -INFINITY, total = 0;
    float4 sum{};
#pragma unroll
    for (int w = 0; w < kWarps; ++w) top = fmaxf(top, result_of(w)[line * kFloats + kDim]);
#pragma unroll
    for (int w = 0; w < kWarps; ++w) {
      const float* result = result_of(w) + line * kFloats;
      const float weight = top == -INFINITY ? 0 : power_of_two(result[kDim] - top);
      const float4 four = *reinterpret_cast<const float4*>(result + column);
      sum = {sum.x + weight * four.x, sum.y + weight * four.y, sum.z + weight * four.z, sum.w + weight * four.w};
      total += weight * result[kDim + 1];
    }
    *reinterpret_cast<float4*>(out + line * kFloats + column) = sum;
    if (column == 0) *reinterpret_cast<float2*>(out + line * kFloats + kDim) = {top, total};
  }
}

// A warp joins 8 columns of a line: each two lanes take turns with the parts. The x of the grid counts lines, and runs
// of columns within them.
// A block that normalises has a whole line.
template <int kDim, bool kNormalises>
__global__ void join(const __grid_constant__ Attention attention, const SequenceRows* sequences, const float* partials,
                     int parts) {
  constexpr int kFloats = partial_floats(kDim), kColumns = kNormalises ? kDim : kJoinColumns, kRuns = kDim / kColumns,
                kTeams = kLanes / 2, kBatch = 5;
  constexpr int kPartFloats = kLines * kFloats;
  let_next_kernel_begin();
  const Work work(attention, sequences);
  const int line = blockIdx.x / kRuns, lane = threadIdx.x % kLanes;
  const int column = blockIdx.x % kRuns * kColumns + threadIdx.x / kLanes * 8 + lane % 2 * 4;
  const ptrdiff_t index = settled(work.lines.index(attention.out, work.first_line + line));
  const View& gate = attention.sigmoid_gate;
  const ptrdiff_t gate_index = settled(work.lines.index(gate, work.first_line + line) + column);
  partials += ((static_cast<size_t>(blockIdx.z) * gridDim.y + blockIdx.y) * parts * kLines + line) * kFloats;
  const float *own_outs = settled(partials + lane / 2 * kPartFloats + column),
              *own_states = settled(own_outs - column + kDim);
  const int own_parts = settled(parts - lane / 2);
  if (index < 0 || column >= attention.cache.head_dim) return wait_for_previous_kernel();
  wait_for_previous_kernel();

  float gates[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) gates[i] = gate.data != nullptr ? load(gate, gate_index + i) : INFINITY;
  float sums[5] = {}, largest = -INFINITY;  // Four columns, and the weights.
#pragma unroll 1
  for (int first = 0; first < parts; first += kBatch * kTeams) {
    float4 outs[kBatch] = {};
    float2 states[kBatch];
    float top = largest;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int part = first + i * kTeams;
      states[i] = {-INFINITY, 0};
      if (part >= own_parts) continue;
      outs[i] = *reinterpret_cast<const float4*>(own_outs + part * kPartFloats);
      states[i] = *reinterpret_cast<const float2*>(own_states + part * kPartFloats);
    }
#pragma unroll
    for (const float2 state : states) top = fmaxf(top, state.x);
    top = float_of(__reduce_max_sync(kWholeWarp, order_of(top)));
    const float base = top == -INFINITY ? 0 : top, shrink = power_of_two(largest - base);
    largest = top;
#pragma unroll
    for (float& sum : sums) sum *= shrink;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float weight = power_of_two(states[i].x - base);
      sums[0] += weight * outs[i].x, sums[1] += weight * outs[i].y, sums[2] += weight * outs[i].z;
      sums[3] += weight * outs[i].w, sums[4] += weight * states[i].y;
    }
  }
#pragma unroll
  for (int step = 2; step < kLanes; step *= 2) {
#pragma unroll
    for (float& sum : sums) sum += __shfl_xor_sync(kWholeWarp, sum, step);
  }
  float factor = __fdividef(1, sums[4]);
  if constexpr (kNormalises) {
    __shared__ float squares[kDim / 4];
    const float own = sums[0] * sums[0] + sums[1] * sums[1] + sums[2] * sums[2] + sums[3] * sums[3];
    if (lane < 2) squares[column / 4] = own * factor * factor;
    __syncthreads();
    float total = 0;
#pragma unroll
    for (const float each : squares) total += each;
    factor *= rsqrtf(total / kDim + attention.norm_epsilon);
  }
  if (lane >= 2) return;
#pragma unroll
  for (int i = 0; i < 4; ++i) sums[i] *= sigmoid(gates[i]);
  store_two(attention.out, index + column, sums[0] * factor, sums[1] * factor);
  store_two(attention.out, index + column + 2, sums[2] * factor, sums[3] * factor);
}

int blocks_for_one_part(const Attention& attention, int tokens) {
  return attention.cache.kv_heads * pieces(tokens * attention.heads_per_kv, kLines);
}

// A batch gets several blocks for each multiprocessor, since its sequences differ in length.
int most_blocks(const Queue& queue, int sequences) { return queue.multiprocessors * (sequences == 1 ? 1 : 4); }

}  // namespace

size_t attention_partials(const Queue& queue, const Attention& attention, int sequences, int tokens) {
  const size_t blocks =
      std::max<size_t>(most_blocks(queue, sequences),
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
    constexpr int kDim = dim.value, kStages = kDim == 256 ? 2 : 3;
    const dim3 blocks(parts, height, sequences.count);
    if (shared_bytes_of(kDim, kStages) <= queue.shared_bytes) {
      launch<attend<kDim, kStages>>(queue, blocks, kThreads, shared_bytes_of(kDim, kStages), attention,
                                    sequences.entries, partials);
    } else if constexpr (shared_bytes_of(kDim, kStages) > kLeastSharedBytes) {
      launch<attend<kDim, kStages - 1>>(queue, blocks, kThreads, shared_bytes_of(kDim, kStages - 1), attention,
                                        sequences.entries, partials);
    }
    const int lines = std::min(kLines, sequences.most_tokens * attention.heads_per_kv);
    const auto run = [&]<auto kKernel>(int columns) {
      launch<kKernel>(queue, dim3(lines * kDim / columns, height, sequences.count), columns / 8 * kLanes, 0, attention,
                      sequences.entries, static_cast<const float*>(partials), parts);
    };
    if constexpr (kDim == kNormedHeadDim) {
      if (attention.has_norm) return run.template operator()<join<kDim, true>>(kDim);
    }
    run.template operator()<join<kDim, false>>(kJoinColumns);
  });
}

}  // namespace yoke::cuda
