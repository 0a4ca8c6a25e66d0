#include <algorithm>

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

// For routers: a block has its whole row in registers before the input is there.
constexpr int kHeldTurns = 4;
__global__ __maxnreg__(80) void held_row(const __grid_constant__ Product product) {
  let_next_kernel_begin();
  const Matrix& matrix = product.matrix;
  const float row_scale = matrix.row_scales[blockIdx.x];
  float weights[kHeldTurns][8] = {};
#pragma unroll
  for (int turn = 0; turn < kHeldTurns; ++turn) {
    if (const int first = (turn * kThreads + threadIdx.x) * 8; first < matrix.columns)
      read_eight(matrix, blockIdx.x, first, weights[turn]);
  }
  wait_for_previous_kernel();
  for (int token = 0; token < product.tokens; ++token) {
    float4 inputs[2 * kHeldTurns] = {};
#pragma unroll
    for (int i = 0; i < 2 * kHeldTurns; ++i) {
      const int first = (i / 2 * kThreads + threadIdx.x) * 8 + i % 2 * 4;
      if (first < matrix.columns)
        inputs[i] = static_cast<const float4*>(product.in.data)[index_of(product.in, token, first) / 4];
    }
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 2 * kHeldTurns; ++i) {
      const float* w = weights[i / 2] + i % 2 * 4;
      sum += w[0] * inputs[i].x + w[1] * inputs[i].y + w[2] * inputs[i].z + w[3] * inputs[i].w;
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0) store_product(product, token, blockIdx.x, sum * row_scale);
  }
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
  if (matrices != nullptr) {
    constexpr int kMostRuns = 1024;
    launch<routed>(queue, dim3(product.tokens * product.routing.chosen, std::min(rows, kMostRuns)), kThreads, 0,
                   product, matrices);
  } else if (const int columns = product.matrix.columns;
             product.tokens <= kStreamTokens && columns % 8 == 0 && columns <= kHeldTurns * kThreads * 8) {
    launch<held_row>(queue, rows, kThreads, 0, product);
  } else {
    launch<dense>(queue, dim3(rows, pieces(product.tokens, kStreamTokens)), kThreads, 0, product);
  }
}

void finish_part(const Queue& queue, const Part& part, const float* row_scales, int tokens) {
  launch<scale_and_shift>(queue, tokens, kThreads, 0, part, row_scales);
}

}  // namespace yoke::cuda
