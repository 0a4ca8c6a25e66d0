#include "backends/cuda/kernels/products.cuh"
#include "backends/cuda/kernels/routing.h"

namespace yoke::cuda {
namespace {

// One warp for each token. Shared memory has each expert's score, then its place in the order; 0 once it is taken.
__global__ void choose(const Route route) {
  extern __shared__ float scores[];
  auto* orders = reinterpret_cast<uint32_t*>(scores + route.experts);
  let_next_kernel_begin();
  const int lane = threadIdx.x;
#pragma unroll 8
  for (int i = lane; i < route.experts; i += kLanes) {
    orders[i] = route.selection_bias != nullptr ? __float_as_uint(route.selection_bias[i]) : 0;
  }
  wait_for_previous_kernel();
  const float* logits = static_cast<const float*>(route.logits.data) + index_of(route.logits, blockIdx.x, 0);
  float largest = -INFINITY, total = 0;
#pragma unroll 8
  for (int i = lane; i < route.experts; i += kLanes) largest = fmaxf(largest, scores[i] = logits[i] * route.logit_scale);
  if (route.softmax) {
    largest = warp_max(largest);
    for (int i = lane; i < route.experts; i += kLanes) total += scores[i] = expf(scores[i] - largest);
    total = warp_sum(total);
  }
  uint32_t best = 0, best_id = 0;
  const auto offer = [&](int i) {
    if (orders[i] > best) best = orders[i], best_id = i;
  };
#pragma unroll 8
  for (int i = lane; i < route.experts; i += kLanes) {
    scores[i] = route.softmax ? scores[i] / total : 1 / (1 + expf(-scores[i]));
    // A NaN counts as the least, so that every choice is a real expert.
    orders[i] = order_of(fmaxf(scores[i] + __uint_as_float(orders[i]), -INFINITY));
    offer(i);
  }
  __syncwarp();

  float* out = static_cast<float*>(route.out.data) + index_of(route.out, blockIdx.x, 0);
  float chosen_total = 1e-15F;
  for (int slot = 0; slot < route.chosen; ++slot) {
    const uint32_t top = __reduce_max_sync(kWholeWarp, best);
    const uint32_t id = __reduce_min_sync(kWholeWarp, best == top ? best_id : UINT32_MAX);
    chosen_total += scores[id];
    if (lane == slot % kLanes) out[slot] = static_cast<float>(id), out[route.chosen + slot] = scores[id];
    if (lane != id % kLanes) continue;
    orders[id] = best = 0;
#pragma unroll 8
    for (int i = lane; i < route.experts; i += kLanes) offer(i);
  }
  const float factor = route.weight_scale / (route.normalise ? chosen_total : 1);
  for (int slot = lane; slot < route.chosen; slot += kLanes) out[route.chosen + slot] *= factor;
}

// A counting sort in one block. The order within an expert varies, which changes no result.
__global__ void sort(Routing routing, int pairs, SortedPairs sorted) {
  extern __shared__ int places[];  // For each expert.
  __shared__ int used_tiles;
  begin_kernel();
  for (int i = threadIdx.x; i < routing.experts; i += blockDim.x) places[i] = 0;
  __syncthreads();
  for (int pair = threadIdx.x; pair < pairs; pair += blockDim.x) {
    if (const int expert = expert_of(routing, pair); expert >= 0) atomicAdd(places + expert, 1);
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    int tiles = 0;
    for (int expert = 0, first = 0; expert < routing.experts; ++expert) {
      const int count = places[expert];
      for (int done = 0; done < count; done += kTileTokens) {
        sorted.tiles[tiles++] = {expert, first + done, min(kTileTokens, count - done)};
      }
      places[expert] = first, first += count;
    }
    used_tiles = tiles;
  }
  __syncthreads();
  for (int i = used_tiles + threadIdx.x; i < sorted.most_tiles; i += blockDim.x) sorted.tiles[i] = {};
  for (int pair = threadIdx.x; pair < pairs; pair += blockDim.x) {
    if (const int expert = expert_of(routing, pair); expert >= 0) sorted.pairs[atomicAdd(places + expert, 1)] = pair;
  }
}

__global__ void zero_absent(Routing routing, Part part) {
  begin_kernel();
  const int pair = blockIdx.x;
  if (expert_of(routing, pair) >= 0) return;
  const size_t first = index_of(part.out, pair / routing.chosen, pair % routing.chosen * part.rows);
  for (int i = threadIdx.x; i < part.rows; i += blockDim.x) store(part.out, first + i, 0);
}

}  // namespace

void route(const Queue& queue, const Route& settings, int tokens) {
  launch<choose>(queue, tokens, kLanes, 2 * sizeof(float) * settings.experts, settings);
}

int most_expert_tiles(const Routing& routing, int tokens) {
  const int pairs = tokens * min(routing.chosen, routing.experts);
  return pairs / kTileTokens + min(pairs, routing.experts);
}

void sort_pairs(const Queue& queue, const Routing& routing, int tokens, SortedPairs sorted) {
  launch<sort>(queue, 1, 1024, sizeof(int) * routing.experts, routing, tokens * routing.chosen, sorted);
}

void zero_absent_pairs(const Queue& queue, const Product& product) {
  launch<zero_absent>(queue, product.tokens * product.routing.chosen, 256, 0, product.routing, product.parts[0]);
}

}  // namespace yoke::cuda
