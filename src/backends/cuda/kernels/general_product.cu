#include <algorithm>

#include "backends/cuda/kernels/barrier.cuh"
#include "backends/cuda/kernels/products.cuh"

namespace yoke::cuda {
namespace {

constexpr int kThreads = 256;

// The products of one row with `count` rows of `in`. Every thread gets them.
template <int kTokens>
__device__ inline void dot(const Matrix& matrix, int row, const View& in, int first_token, int count,
                           float (&sums)[kTokens]) {
  const float row_scale = matrix.row_scales[row];
#pragma unroll
  for (float& sum : sums) sum = 0;
#pragma unroll 4
  for (int first = threadIdx.x * 8; first < matrix.columns; first += kThreads * 8) {
    float weights[8];
    read_eight(matrix, row, first, weights);
#pragma unroll
    for (int t = 0; t < kTokens; ++t) {
      if (t >= count) break;
      const float4* four = static_cast<const float4*>(in.data) + index_of(in, first_token + t, first) / 4;
      const float4 a = four[0], b = four[1];
      const float inputs[8] = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[t] += first + i < matrix.columns ? weights[i] * inputs[i] : 0;
    }
  }
#pragma unroll
  for (int t = 0; t < kTokens; ++t) {
    if (t < count) sums[t] = block_sum(sums[t]) * row_scale;
  }
}

// The grid is (rows, groups of tokens).
__global__ void dense(const __grid_constant__ Product product) {
  begin_kernel();
  const int first = blockIdx.y * kStreamTokens, count = min(kStreamTokens, product.tokens - first);
  float sums[kStreamTokens];
  dot(product.matrix, blockIdx.x, product.in, first, count, sums);
#pragma unroll
  for (int t = 0; t < kStreamTokens; ++t) {
    if (t < count && threadIdx.x == t) store_product(product, first + t, blockIdx.x, sums[t]);
  }
}

// For routers: a block has two whole rows in registers before the input is there.
constexpr int kHeldRows = 2, kHeldTurns = 4;
__global__ __maxnreg__(112) void held_rows(const __grid_constant__ Product product, bool copies_in_bulk) {
  __shared__ __align__(16) float warp_sums[kStreamTokens][kHeldRows][kThreads / kLanes];
  let_next_kernel_begin();
  extern __shared__ __align__(128) std::byte rows[];
  __shared__ uint64_t word;
  const Part& part = product.parts[0];
  const int pitch = static_cast<int>(product.matrix.pitch),
            count = min(kHeldRows, part.rows - static_cast<int>(blockIdx.x) * kHeldRows);
  const std::byte* codes = product.matrix.codes + blockIdx.x * kHeldRows * product.matrix.pitch;
  const Barrier came = barrier_at(&word);
  if (threadIdx.x == 0) came.init(copies_in_bulk ? 1 : kThreads), publish_barriers();
  __syncthreads();
  if (!copies_in_bulk) {
    for (int i = threadIdx.x * 16; i < count * pitch; i += kThreads * 16)
      copy_piece(shared_address(rows + i), codes + i);
    came.arrive_after_pieces();
  } else if (threadIdx.x == 0) {  // Other loads that miss would hold up those of the kernels that are still running.
    came.arrive_expecting(count * pitch);
    copy_in_bulk(shared_address(rows), codes, count * pitch, came);
  }
  const int columns = settled(product.matrix.columns - static_cast<int>(threadIdx.x) * 8),
            tokens = settled(product.tokens);
  // This thread's result, if it has one.
  const int own_token = threadIdx.x / kHeldRows, own_row = blockIdx.x * kHeldRows + threadIdx.x % kHeldRows;
  const bool stores = own_token < tokens && own_row < part.rows;
  const float scale = stores ? product.matrix.row_scales[own_row] : 0,
              bias = stores && part.bias != nullptr ? part.bias[own_row] : 0;
  float* const out = settled(static_cast<float*>(part.out.data) + index_of(part.out, own_token, own_row));
  const float4* in = settled(static_cast<const float4*>(product.in.data) + 2 * threadIdx.x);
  came.await();
  float weights[kHeldRows][kHeldTurns][8] = {};
#pragma unroll
  for (int i = 0; i < kHeldRows * kHeldTurns; ++i) {
    const int row = i / kHeldTurns, turn = i % kHeldTurns;
    if (row < count && turn * kThreads * 8 < columns)
      read_eight_floats(product.matrix.format.code, rows + row * pitch, (turn * kThreads + threadIdx.x) * 8,
                        weights[row][turn]);
  }
  wait_for_previous_kernel();

#pragma unroll 1
  for (int token = 0; token < tokens; ++token, in += product.in.pitch / 4) {
    float4 inputs[2 * kHeldTurns] = {};
#pragma unroll
    for (int i = 0; i < 2 * kHeldTurns; ++i) {
      if (i / 2 * kThreads * 8 < columns) inputs[i] = in[i / 2 * kThreads * 2 + i % 2];
    }
    float sums[kHeldRows] = {};
#pragma unroll
    for (int i = 0; i < kHeldTurns * kHeldRows; ++i) {
      const int turn = i / kHeldRows, row = i % kHeldRows;
      const float* w = weights[row][turn];
      const float4 a = inputs[2 * turn], b = inputs[2 * turn + 1];
      sums[row] +=
          w[0] * a.x + w[1] * a.y + w[2] * a.z + w[3] * a.w + (w[4] * b.x + w[5] * b.y + w[6] * b.z + w[7] * b.w);
    }
#pragma unroll
    for (float& sum : sums) sum = warp_sum(sum);
#pragma unroll
    for (int row = 0; row < kHeldRows; ++row) {
      if (threadIdx.x % kLanes == 0) warp_sums[token][row][threadIdx.x / kLanes] = sums[row];
    }
  }
  __syncthreads();
  if (!stores) return;
  float total = 0;
#pragma unroll
  for (const float sum : warp_sums[own_token][threadIdx.x % kHeldRows]) total += sum;
  *out = total * scale + bias;
}

// The grid is (pairs, runs of rows).
__global__ void routed(const __grid_constant__ Product product, const Matrix* matrices) {
  begin_kernel();
  const int pair = blockIdx.x, expert = expert_of(product.routing, pair), factors = product.gated ? 2 : 1;
  for (int row = blockIdx.y; row < product.parts[0].rows; row += gridDim.y) {
    float value = 0;
    for (int i = 0; i < factors && expert >= 0; ++i) {
      float sum[1];
      dot(matrices[expert * factors + i], row, product.in, input_row(product.routing, pair), 1, sum);
      value = i == 0 ? sum[0] : silu(value) * sum[0];
    }
    if (threadIdx.x == 0) store_product(product, pair, row, value);
  }
}

__global__ void scale_and_shift(Part part, const float* row_scales) {
  begin_kernel();
  for (int row = threadIdx.x; row < part.rows; row += kThreads) {
    const size_t index = index_of(part.out, blockIdx.x, row);
    const float scale = row_scales != nullptr ? row_scales[part.first_row + row] : 1;
    store(part.out, index, load(part.out, index) * scale + (part.bias != nullptr ? part.bias[row] : 0));
  }
}

}  // namespace

void general_product(const Queue& queue, const Product& product, const Matrix* matrices) {
  const int rows = product.parts[0].rows;
  const Matrix& matrix = product.matrix;
  const bool can_hold = product.tokens <= kStreamTokens && matrix.format.bits >= 16 && matrix.columns % 8 == 0 &&
                        matrix.columns <= kHeldTurns * kThreads * 8;
  if (matrices != nullptr) {
    constexpr int kMostRuns = 1024;
    launch<routed>(queue, dim3(product.tokens * product.routing.chosen, std::min(rows, kMostRuns)), kThreads, 0,
                   product, matrices);
  } else if (can_hold) {
    launch<held_rows>(queue, pieces(rows, kHeldRows), kThreads, kHeldRows * matrix.pitch, product, queue.overlaps);
  } else {
    launch<dense>(queue, dim3(rows, pieces(product.tokens, kStreamTokens)), kThreads, 0, product);
  }
}

void finish_part(const Queue& queue, const Part& part, const float* row_scales, int tokens) {
  launch<scale_and_shift>(queue, tokens, kThreads, 0, part, row_scales);
}

}  // namespace yoke::cuda
