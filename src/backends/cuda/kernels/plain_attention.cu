#include "backends/cuda/kernels/attention.h"
#include "backends/cuda/kernels/device.cuh"

namespace yoke::cuda {
namespace {

constexpr int kWarps = 8;

// The grid is (tokens, heads). Warps take turns with the keys, and a lane has kEach columns.
template <int kEach>
__global__ void attend(const __grid_constant__ Attention attention, const TokenRow* tokens) {
  __shared__ float outs[kWarps][kEach * kLanes], largests[kWarps], totals[kWarps];
  begin_kernel();
  const CacheView& cache = attention.cache;
  const TokenRow token = tokens[blockIdx.x];
  const int warp = threadIdx.x / kLanes, lane = threadIdx.x % kLanes, first_column = blockIdx.y * cache.head_dim;
  const int kv_head = (blockIdx.y + attention.head_offset) / attention.heads_per_kv;
  const auto read = [&](const View& view, size_t first, int i) {
    return i * kLanes + lane < cache.head_dim ? load(view, first + i * kLanes + lane) : 0;
  };

  float query[kEach], out[kEach] = {}, largest = -INFINITY, total = 0;
#pragma unroll
  for (int i = 0; i < kEach; ++i)
    query[i] = read(attention.queries, index_of(attention.queries, blockIdx.x, first_column), i);
  for (int key = max(token.position - attention.window + 1, 0) + warp; key <= token.position; key += kWarps) {
    std::byte* place = keys_at(cache, token.sequence, kv_head, key);
    const View keys{place, 0, cache.narrow}, values{place + values_offset(cache), 0, cache.narrow};
    float score = 0, value[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) score += query[i] * read(keys, 0, i), value[i] = read(values, 0, i);
    score = warp_sum(score) * attention.scale;
    const float top = fmaxf(largest, score), shrink = expf(largest - top), weight = expf(score - top);
    largest = top, total = total * shrink + weight;
#pragma unroll
    for (int i = 0; i < kEach; ++i) out[i] = out[i] * shrink + weight * value[i];
  }

#pragma unroll
  for (int i = 0; i < kEach; ++i) outs[warp][i * kLanes + lane] = out[i];
  if (lane == 0) largests[warp] = largest, totals[warp] = total;
  __syncthreads();
  for (const float other : largests) largest = fmaxf(largest, other);
  for (int column = threadIdx.x; column < cache.head_dim; column += blockDim.x) {
    float sum = 0, weights = 0;
    for (int w = 0; w < kWarps; ++w) {
      const float share = expf(largests[w] - largest);
      sum += share * outs[w][column], weights += share * totals[w];
    }
    store(attention.out, index_of(attention.out, blockIdx.x, first_column + column), sum / weights);
  }
}

}  // namespace

void attend_plainly(const Queue& queue, const Attention& attention, const TokenRow* tokens, int rows) {
  const dim3 blocks(rows, attention.heads);
  if (attention.cache.head_dim <= 4 * kLanes)
    return launch<attend<4>>(queue, blocks, kWarps * kLanes, 0, attention, tokens);
  launch<attend<32>>(queue, blocks, kWarps * kLanes, 0, attention, tokens);
}

}  // namespace yoke::cuda
