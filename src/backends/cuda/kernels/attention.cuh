// One warp's attention on tensor cores, with a running softmax.
//
// The query heads of a KV head are interleaved with the tokens, so that they share its keys: "line" i is token
// i / heads_per_kv and head i % heads_per_kv. In shared memory, heads are padded with zeros to kDim.
#pragma once

#include <type_traits>

#include "backends/cuda/kernels/attention.h"
#include "backends/cuda/kernels/device.cuh"

namespace yoke::cuda {

// Bytes between rows in shared memory. The padding spreads a tile's rows over the banks.
constexpr int pitch_of(int dim) { return 2 * dim + 16; }

template <class Action>
void with_padded_dim(int head_dim, Action action) {
  if (head_dim <= 64) return action(std::integral_constant<int, 64>());
  if (head_dim <= 128) return action(std::integral_constant<int, 128>());
  action(std::integral_constant<int, 256>());
}

__device__ inline float power_of_two(float exponent) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
  return exponent;
}

struct Lines {
  const Attention& attention;
  SequenceRows sequence;
  int kv_head;

  __device__ int count() const { return sequence.tokens * attention.heads_per_kv; }
  __device__ int position(int line) const {
    return sequence.position + min(line, count() - 1) / attention.heads_per_kv;
  }
  __device__ int first_key(int line) const { return max(position(line) - attention.window + 1, 0); }
  // The index in `view` at which the line's head begins, or -1 if this rank has no such head.
  __device__ ptrdiff_t index(const View& view, int line) const {
    const int head = kv_head * attention.heads_per_kv + line % attention.heads_per_kv - attention.head_offset;
    if (line >= count() || head < 0 || head >= attention.heads) return -1;
    return index_of(view, sequence.first_row + line / attention.heads_per_kv, head * attention.cache.head_dim);
  }
};

// The pieces of kLines queries that one thread copies to shared memory.
template <int kDim, int kLines, int kThreads>
class QueryPieces {
 public:
  __device__ QueryPieces(const Lines& lines, int first_line)
      : queries_(static_cast<const uint16_t*>(lines.attention.queries.data) + column()) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const bool exists = column() < lines.attention.cache.head_dim;
      indices_[i] = settled(exists ? lines.index(lines.attention.queries, first_line + line(i)) : -1);
    }
  }

  __device__ void copy(uint32_t to) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const bool exists = indices_[i] >= 0;
      copy_piece(to + line(i) * pitch_of(kDim) + column() * 2, queries_ + (exists ? indices_[i] : -column()),
                 exists ? 16 : 0);
    }
  }

 private:
  static constexpr int kCount = kLines * kDim / 8 / kThreads;

  __device__ static int line(int i) { return (i * kThreads + threadIdx.x) / (kDim / 8); }
  __device__ static int column() { return threadIdx.x % (kDim / 8) * 8; }

  const uint16_t* queries_;
  ptrdiff_t indices_[kCount];
};

// Copies kRows keys or values of one page. Past the first `written`, the page may hold anything, so they become zeros.
template <int kDim, int kRows, int kThreads>
__device__ inline void load_cached(const std::byte* from, int head_dim, int written, uint32_t to) {
  constexpr int kPieces = kDim / 8, kRowsAtOnce = kThreads / kPieces;
  const int thread = threadIdx.x % kThreads, column = thread % kPieces * 8, first_row = thread / kPieces;
  if (column >= head_dim) written = 0;
  from += column < head_dim ? (first_row * head_dim + column) * 2 : 0;
  to += first_row * pitch_of(kDim) + column * 2;
#pragma unroll
  for (int row = 0; row < kRows; row += kRowsAtOnce) {
    copy_piece(to + row * pitch_of(kDim), from + row * head_dim * 2, first_row + row < written ? 16 : 0);
  }
}

// kTiles tiles of 16 lines, against kKeys keys at a time. A lane has parts of two lines in each tile.
template <int kDim, int kTiles, int kKeys>
struct WarpAttention {
  static constexpr int kPitch = pitch_of(kDim);

  float out[kTiles][kDim / 8][4] = {};
  float scores[kTiles][kKeys / 8][4];
  float largest[kTiles][2];      // Of the scores, in powers of two.
  float totals[kTiles][4] = {};  // Of the weights as they were rounded: the output for values that are all one.

  __device__ WarpAttention() {
#pragma unroll
    for (auto& two : largest) two[0] = two[1] = -INFINITY;
  }

  __device__ void score(uint32_t queries, uint32_t keys) {
#pragma unroll
    for (int i = 0; i < kTiles * kKeys / 2; ++i) scores[i / (kKeys / 2)][i % (kKeys / 2) / 4][i % 4] = 0;
#pragma unroll
    for (int column = 0; column < kDim; column += 16) {
      uint32_t a[kTiles][4], b[4];
#pragma unroll
      for (int t = 0; t < kTiles; ++t) load_left(a[t], queries + t * 16 * kPitch + column * 2, kPitch);
#pragma unroll
      for (int key = 0; key < kKeys; key += 16) {
        load_right_rows(b, keys + key * kPitch + column * 2, kPitch);
#pragma unroll
        for (int t = 0; t < kTiles; ++t) {
          multiply(scores[t][key / 8], a[t], b[0], b[1]);
          multiply(scores[t][key / 8 + 1], a[t], b[2], b[3]);
        }
      }
    }
  }

  // Of this lane's lines.
  struct Positions {
    int at[2 * kTiles];
  };
  __device__ static Positions positions(const Lines& lines, int first_line) {
    Positions all;
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i)
      all.at[i] = settled(lines.position(first_line + i * 8 + threadIdx.x % kLanes / 4));
    return all;
  }

  __device__ void mask(const Positions& positions, int window, int first_key) {
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      const int own = positions.at[i] - first_key - static_cast<int>(threadIdx.x % 4 * 2);
#pragma unroll
      for (int j = 0; j < kKeys / 4; ++j) {
        const int age = own - j / 2 * 8 - j % 2;
        if (age < 0 || age >= window) scores[i / 2][j / 2][i % 2 * 2 + j % 2] = -INFINITY;
      }
    }
  }

  // Turns the scores into weights.
  __device__ void weigh(float scale) {
    const float to_powers = scale * 1.4426950408889634F;
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      const int t = i / 2, half = i % 2;
      float top = -INFINITY;
#pragma unroll
      for (int j = 0; j < kKeys / 4; ++j) top = fmaxf(top, scores[t][j / 2][half * 2 + j % 2]);
      top = fmaxf(largest[t][half], warp_max<4>(top) * to_powers);
      const float base = top == -INFINITY ? 0 : top, shrink = power_of_two(largest[t][half] - base);
      largest[t][half] = top, totals[t][half * 2] *= shrink;
#pragma unroll
      for (int j = 0; j < kKeys / 4; ++j) {
        float& score = scores[t][j / 2][half * 2 + j % 2];
        score = power_of_two(score * to_powers - base);
      }
      if (!__any_sync(kWholeWarp, shrink != 1)) continue;
#pragma unroll
      for (auto& four : out[t]) four[half * 2] *= shrink, four[half * 2 + 1] *= shrink;
    }
  }

  __device__ void add_values(uint32_t values) {
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      uint32_t a[kTiles][4], b[4];
#pragma unroll
      for (int i = 0; i < 4 * kTiles; ++i) {
        const float* two = scores[i / 4][key / 8 + i % 4 / 2] + i % 2 * 2;
        a[i / 4][i % 4] = pair_of(two[0], two[1]);
      }
#pragma unroll
      for (int t = 0; t < kTiles; ++t) multiply(totals[t], a[t], kTwoOnes, kTwoOnes);
#pragma unroll
      for (int column = 0; column < kDim; column += 16) {
        load_right_columns(b, values + key * kPitch + column * 2, kPitch);
#pragma unroll
        for (int t = 0; t < kTiles; ++t) {
          multiply(out[t][column / 8], a[t], b[0], b[1]);
          multiply(out[t][column / 8 + 1], a[t], b[2], b[3]);
        }
      }
    }
  }
};

}  // namespace yoke::cuda
