// Within a chunk, with d(s, t) the decay from token s to token t and S the state before the chunk,
//
//   r[t] = v[t] - d(start, t) S^T k[t]
//   u[t] = strength[t] (r[t] - sum over s < t of d(s, t) (k[t] . k[s]) u[s])  =  sum over s of solve[t][s] r[s]
//   out[t] = d(start, t) S^T q[t] + sum over s <= t of mix[t][s] u[s],  where mix[t][s] = d(s, t) (q[t] . k[s])
//   S = d(start, end) S + sum over s of d(s, end) k[s] u[s]^T
//
// One kernel prepares all chunks at once, and a second walks through them with the state in registers.
#include "backends/cuda/kernels/recurrence.cuh"

namespace yoke::cuda {
namespace {

constexpr int kTokens = kDeltaChunk, kKeyDim = 128, kWarps = 4, kStages = 4;

// BF16 in two parts, high and low, with padded rows that shared memory can take as they are.
template <int kColumns>
struct Split {
  static constexpr int kPitch = 2 * kColumns + 16;
  uint16_t parts[2][kTokens][kColumns + 8];

  __device__ void set(int row, int column, float value) {
    const uint32_t high = pair_of(value, 0);
    parts[0][row][column] = high, parts[1][row][column] = pair_of(value - low_of(high), 0);
  }
};

struct alignas(16) KeyChunk {
  Split<kKeyDim> queries, keys;  // Normalised.
};

struct alignas(16) HeadChunk {
  Split<kTokens> solve, mix;
  float from_start[kTokens], to_end[kTokens];
};

struct Scratch {
  KeyChunk* keys;    // [chunk][key head]
  HeadChunk* heads;  // [chunk][head]
};

// The grid is (chunks, key heads, sequences), with a thread for each two tokens t and s.
__global__ __launch_bounds__(kTokens* kTokens) void prepare(const __grid_constant__ DeltaRule rule,
                                                            const SequenceRows* sequences, Scratch scratch) {
  __shared__ __align__(16) float q[kTokens][kKeyDim + 4], k[kTokens][kKeyDim + 4];
  __shared__ float coupling[kTokens][kTokens + 1];
  __shared__ Gates gates[kTokens];
  begin_kernel();
  const SequenceRows sequence = sequences[blockIdx.z];
  const int tokens = sequence.tokens - static_cast<int>(blockIdx.x) * kTokens, key_head = blockIdx.y;
  if (tokens <= 0) return;
  const int t = threadIdx.x / kTokens, s = threadIdx.x % kTokens, row = sequence.first_row + blockIdx.x * kTokens + t;
  const size_t chunk = sequence.first_chunk + blockIdx.x;

  KeyChunk& key_chunk = scratch.keys[chunk * rule.key_heads + key_head];
  const auto normalise = [&](const float* from, float length_factor, float* wide, Split<kKeyDim>& split) {
    float values[8], squares = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int column = i / 2 * 32 + s * 2 + i % 2;
      values[i] = t < tokens && column < rule.key_dim ? from[column] : 0;
      squares += values[i] * values[i];
    }
    const float factor = rsqrtf((warp_sum<kTokens>(squares) + kLengthEpsilon) * length_factor);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float x = values[2 * i] * factor, y = values[2 * i + 1] * factor;
      const uint32_t high = pair_of(x, y);
      reinterpret_cast<float2*>(wide)[i * 16 + s] = {x, y};
      reinterpret_cast<uint32_t*>(split.parts[0][t])[i * 16 + s] = high;
      reinterpret_cast<uint32_t*>(split.parts[1][t])[i * 16 + s] = pair_of(x - low_of(high), y - high_of(high));
    }
  };
  normalise(queries_of(rule, row, key_head), static_cast<float>(rule.key_dim), q[t], key_chunk.queries);
  normalise(keys_of(rule, row, key_head), 1, k[t], key_chunk.keys);
  __syncthreads();
  float qk = 0, kk = 0;
#pragma unroll 8
  for (int i = 0; i < kKeyDim / 4; ++i) {
    const float4 a = reinterpret_cast<float4*>(q[t])[i], b = reinterpret_cast<float4*>(k[t])[i];
    const float4 c = reinterpret_cast<float4*>(k[s])[i];
    qk += a.x * c.x + a.y * c.y + a.z * c.z + a.w * c.w, kk += b.x * c.x + b.y * c.y + b.z * c.z + b.w * c.w;
  }

  const int first_head = key_head * rule.heads_per_key - rule.head_offset;
  for (int head = max(first_head, 0); head < min(first_head + rule.heads_per_key, rule.heads); ++head) {
    HeadChunk& out = scratch.heads[chunk * rule.heads + head];
    __syncthreads();
    if (t == 0) {
      gates[s] = s >= tokens
                     ? Gates{1, 0}
                     : gates_of(load(rule.a, index_of(rule.a, row + s, head)),
                                load(rule.b, index_of(rule.b, row + s, head)), rule.log_rate[head], rule.a_bias[head]);
    }
    __syncthreads();
    float decay = s <= t ? 1 : 0;
    for (int i = s + 1; i <= t; ++i) decay *= gates[i].decay;
    coupling[t][s] = decay * kk;
    out.mix.set(t, s, decay * qk);
    if (s == 0) out.from_start[t] = decay * gates[0].decay;
    if (t == kTokens - 1) out.to_end[s] = decay;
    __syncthreads();
    if (t != 0) continue;
    float column[kTokens];  // Of solve, by forward substitution.
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
      float rest = i == s ? 1 : 0;
#pragma unroll
      for (int j = 0; j < i; ++j) rest -= coupling[i][j] * column[j];
      out.solve.set(i, s, column[i] = gates[i].strength * rest);
    }
  }
}

// A left operand, from two neighbouring tiles of sums.
struct Left {
  uint32_t high[4], low[4];

  __device__ Left(const float (&first)[4], const float (&second)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float* two = (i < 2 ? first : second) + i % 2 * 2;
      high[i] = pair_of(two[0], two[1]);
      low[i] = pair_of(two[0] - low_of(high[i]), two[1] - high_of(high[i]));
    }
  }
};

// Adds `left` times 16 columns of `right` to two tiles of sums. The product of the two low parts is left out.
template <bool kRowsBecomeColumns, int kColumns>
__device__ inline void add_product(float (&first)[4], float (&second)[4], const Left& left,
                                   const Split<kColumns>& right, int column) {
  uint32_t b[2][4];
#pragma unroll
  for (int part = 0; part < 2; ++part) {
    const uint32_t tile = shared_address(&right.parts[part][0][column]);
    if (kRowsBecomeColumns) load_right_rows(b[part], tile, right.kPitch);
    if (!kRowsBecomeColumns) load_right_columns(b[part], tile, right.kPitch);
  }
#pragma unroll
  for (int term = 0; term < 3; ++term) {
    const uint32_t (&a)[4] = term == 0 ? left.low : left.high;
    multiply(first, a, b[term % 2][0], b[term % 2][1]);
    multiply(second, a, b[term % 2][2], b[term % 2][3]);
  }
}

struct alignas(16) Stage {
  KeyChunk key;
  HeadChunk head;
  float values[kTokens][kWarps * 16 + 4];
};

template <class Record>
__device__ inline void copy_record(Record& to, const Record& from) {
#pragma unroll
  for (int i = threadIdx.x * 16; i < static_cast<int>(sizeof(Record)); i += kWarps * kLanes * 16) {
    copy_piece(shared_address(&to) + i, reinterpret_cast<const std::byte*>(&from) + i);
  }
}

// The grid is (runs of value columns, heads, sequences). A warp holds 16 value columns as the rows of its sums, whose
// columns are entries of a key, or tokens.
__global__ __launch_bounds__(kWarps* kLanes) void walk(const __grid_constant__ DeltaRule rule,
                                                       const SequenceRows* sequences, Scratch scratch) {
  extern __shared__ Stage stages[];
  begin_kernel();
  const SequenceRows sequence = sequences[blockIdx.z];
  const int lane = threadIdx.x % kLanes, head = blockIdx.y, chunks = pieces(sequence.tokens, kTokens);
  const int block_column = blockIdx.x * kWarps * 16, own_column = threadIdx.x / kLanes * 16 + lane / 4;
  // Of entry i of a tile of sums.
  const auto column_of = [&](int i) { return own_column + i / 2 * 8; };
  const auto place_of = [&](int tile, int i) { return tile * 8 + lane % 4 * 2 + i % 2; };
  const auto stored = [&](int n) -> float* {
    const int column = block_column + column_of(n % 4), entry = place_of(n / 4, n % 4);
    return column < rule.value_dim && entry < rule.key_dim ? state_of(rule, sequence.sequence, head, column) + entry
                                                           : nullptr;
  };
  const auto fill = [&](int chunk) {
    if (chunk < chunks) {
      Stage& stage = stages[chunk % kStages];
      const size_t index = sequence.first_chunk + chunk;
      copy_record(stage.key, scratch.keys[index * rule.key_heads + key_head_of(rule, head)]);
      copy_record(stage.head, scratch.heads[index * rule.heads + head]);
#pragma unroll
      for (int i = threadIdx.x; i < kTokens * kWarps * 4; i += kWarps * kLanes) {
        const int t = i / (kWarps * 4), column = i % (kWarps * 4) * 4, token = chunk * kTokens + t;
        const bool exists = token < sequence.tokens && block_column + column < rule.value_dim;
        const float* from = values_of(rule, sequence.first_row + (exists ? token : 0), head);
        copy_piece(shared_address(&stage.values[t][column]), from + (exists ? block_column + column : 0),
                   exists ? 16 : 0);
      }
    }
    close_copy_group();
  };

  for (int chunk = 0; chunk < kStages - 1; ++chunk) fill(chunk);
  float state[kKeyDim / 8][4];
#pragma unroll
  for (int n = 0; n < kKeyDim / 2; ++n)
    state[n / 4][n % 4] = stored(n) != nullptr && sequence.position != 0 ? *stored(n) : 0;

  for (int chunk = 0; chunk < chunks; ++chunk) {
    wait_for_copies<kStages - 2>();
    __syncthreads();
    fill(chunk + kStages - 1);
    const Stage& stage = stages[chunk % kStages];
    // Two sets of sums halve the chains of dependent instructions.
    float recalled[2][2][4] = {}, out[2][2][4] = {}, changes[2][4] = {};
#pragma unroll
    for (int i = 0; i < kKeyDim / 16; ++i) {
      const Left part(state[2 * i], state[2 * i + 1]);
      add_product<true>(recalled[i % 2][0], recalled[i % 2][1], part, stage.key.keys, 16 * i);
      add_product<true>(out[i % 2][0], out[i % 2][1], part, stage.key.queries, 16 * i);
    }
#pragma unroll
    for (int n = 0; n < 8; ++n) {
      const int tile = n / 4, i = n % 4, t = place_of(tile, i);
      const float decay = stage.head.from_start[t];
      recalled[0][tile][i] = stage.values[t][column_of(i)] - decay * (recalled[0][tile][i] + recalled[1][tile][i]);
      out[0][tile][i] = decay * (out[0][tile][i] + out[1][tile][i]);
    }
    add_product<true>(changes[0], changes[1], Left(recalled[0][0], recalled[0][1]), stage.head.solve, 0);
    add_product<true>(out[0][0], out[0][1], Left(changes[0], changes[1]), stage.head.mix, 0);
#pragma unroll
    for (int n = 0; n < 8; ++n) changes[n / 4][n % 4] *= stage.head.to_end[place_of(n / 4, n % 4)];
    const Left lasting(changes[0], changes[1]);
    const float decay = stage.head.from_start[kTokens - 1];
#pragma unroll
    for (int n = 0; n < kKeyDim / 2; ++n) state[n / 4][n % 4] *= decay;
#pragma unroll
    for (int i = 0; i < kKeyDim / 16; ++i)
      add_product<false>(state[2 * i], state[2 * i + 1], lasting, stage.key.keys, 16 * i);
#pragma unroll
    for (int n = 0; n < 8; ++n) {
      const int token = chunk * kTokens + place_of(n / 4, n % 4), column = block_column + column_of(n % 4);
      if (token >= sequence.tokens || column >= rule.value_dim) continue;
      store(rule.out, index_of(rule.out, sequence.first_row + token, head * rule.value_dim + column),
            out[0][n / 4][n % 4]);
    }
  }
#pragma unroll
  for (int n = 0; n < kKeyDim / 2; ++n) {
    if (stored(n) != nullptr) *stored(n) = state[n / 4][n % 4];
  }
}

}  // namespace

bool can_chunk(const DeltaRule& rule) {
  return rule.key_dim <= kKeyDim && rule.key_dim % 2 == 0 && rule.value_dim % 4 == 0;
}

size_t chunk_scratch_bytes(const DeltaRule& rule, int chunks) {
  return chunks * (rule.key_heads * sizeof(KeyChunk) + rule.heads * sizeof(HeadChunk));
}

void recur_in_chunks(const Queue& queue, const DeltaRule& rule, SequenceList sequences, int chunks,
                     std::byte* scratch) {
  auto* keys = reinterpret_cast<KeyChunk*>(scratch);
  const Scratch places{keys, reinterpret_cast<HeadChunk*>(keys + static_cast<size_t>(chunks) * rule.key_heads)};
  launch<prepare>(queue, dim3(pieces(sequences.most_tokens, kTokens), rule.key_heads, sequences.count),
                  kTokens * kTokens, 0, rule, sequences.entries, places);
  launch<walk>(queue, dim3(pieces(rule.value_dim, kWarps * 16), rule.heads, sequences.count), kWarps * kLanes,
               kStages * sizeof(Stage), rule, sequences.entries, places);
}

}  // namespace yoke::cuda
