#include <algorithm>

#include "backends/cuda/kernels/products.cuh"
#include "backends/cuda/kernels/routing.h"

namespace yoke::cuda {
namespace {

// One warp for each token, with kEach experts for each lane. They stay in registers if they are few.
template <int kEach>
__global__ void choose(const Route route) {
  let_next_kernel_begin();
  const int lane = threadIdx.x;
  const auto each = [&](auto action) {
#pragma unroll(kEach <= 16 ? kEach : 1)
    for (int i = 0; i < (kEach <= 16 ? kEach : pieces(route.experts, kLanes)); ++i) action(i, i * kLanes + lane);
  };
  float scores[kEach], biases[kEach], largest = -INFINITY, total = 0;
  each([&](int i, int id) {
    biases[i] = route.selection_bias != nullptr && id < route.experts ? route.selection_bias[id] : 0;
  });
  const float* logits = static_cast<const float*>(route.logits.data) + index_of(route.logits, blockIdx.x, 0);
  wait_for_previous_kernel();
  each([&](int i, int id) { scores[i] = id < route.experts ? logits[id] * route.logit_scale : -INFINITY; });
  if (route.softmax) {
    each([&](int i, int) { largest = fmaxf(largest, scores[i]); });
    largest = warp_max(largest);
    each([&](int i, int) { total += scores[i] = expf(scores[i] - largest); });
    total = warp_sum(total);
  }
  uint32_t orders[kEach];  // 0 once taken. A NaN counts as the least, so that every choice is a real expert.
  each([&](int i, int id) {
    scores[i] = route.softmax ? __fdividef(scores[i], total) : sigmoid(scores[i]);
    orders[i] = id < route.experts ? order_of(fmaxf(scores[i] + biases[i], -INFINITY)) : 0;
  });

  float* out = static_cast<float*>(route.out.data) + index_of(route.out, blockIdx.x, 0);
  float chosen_total = 1e-15F, first_weight = 0;  // Lane i writes the slots i, i + 32 and so on.
  for (int slot = 0; slot < route.chosen; ++slot) {
    uint32_t best = 0, best_id = 0;
    float score = 0;
    each([&](int i, int id) {
      if (orders[i] > best) best = orders[i], best_id = id, score = scores[i];
    });
    const uint32_t top = __reduce_max_sync(kWholeWarp, best);
    const int chosen = __reduce_min_sync(kWholeWarp, best == top ? best_id : UINT32_MAX);
    each([&](int i, int id) { orders[i] = id == chosen ? 0 : orders[i]; });
    chosen_total += score = __shfl_sync(kWholeWarp, score, chosen % kLanes);
    if (lane == slot) first_weight = score;
    if (lane == slot % kLanes) out[slot] = static_cast<float>(chosen), out[route.chosen + slot] = score;
  }
  const float factor = route.weight_scale / (route.normalise ? chosen_total : 1);
  for (int slot = lane; slot < route.chosen; slot += kLanes) {
    out[route.chosen + slot] = factor * (slot == lane ? first_weight : out[route.chosen + slot]);
  }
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
  const size_t first = output_index(routing, part, pair);
  for (int i = threadIdx.x; i < part.rows; i += blockDim.x) store(part.out, first + i, 0);
}

}  // namespace

void route(const Queue& queue, const Route& settings, int tokens) {
  if (settings.experts <= 8 * kLanes) return launch<choose<8>>(queue, tokens, kLanes, 0, settings);
  if (settings.experts <= 16 * kLanes) return launch<choose<16>>(queue, tokens, kLanes, 0, settings);
  launch<choose<kMostExperts / kLanes>>(queue, tokens, kLanes, 0, settings);
}

int most_expert_tiles(const Routing& routing, int tokens) {
  const int pairs = tokens * std::min(routing.chosen, routing.experts);
  return pairs / kTileTokens + std::min(pairs, routing.experts);
}

void sort_pairs(const Queue& queue, const Routing& routing, int tokens, SortedPairs sorted) {
  launch<sort>(queue, 1, 1024, sizeof(int) * routing.experts, routing, tokens * routing.chosen, sorted);
}

void zero_absent_pairs(const Queue& queue, const Product& product) {
  launch<zero_absent>(queue, product.tokens * product.routing.chosen, 256, 0, product.routing, product.parts[0]);
}

}  // namespace yoke::cuda
