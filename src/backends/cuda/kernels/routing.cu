#include <algorithm>

#include "backends/cuda/kernels/products.cuh"
#include "backends/cuda/kernels/routing.h"

namespace yoke::cuda {
namespace {

constexpr int kMostThreads = 1024;

// The larger, the sooner chosen: by score, then by the lower id. A NaN counts as the least, so that every choice is a
// real expert.
__device__ inline uint32_t precedence(float score) { return order_of(fmaxf(score, -INFINITY)); }

// A block for each token and a thread for each expert. An expert that the best of `chosen` lanes beat cannot be chosen,
// which leaves a handful to be ranked.
__global__ __launch_bounds__(kMostThreads, 2) void choose_by_rank(const __grid_constant__ Route route) {
  __shared__ __align__(16) uint32_t lane_bests[kLanes];
  __shared__ int candidate_count;
  extern __shared__ uint64_t candidates[];  // One for each thread at most, and then the chosen ones' scores.
  let_next_kernel_begin();
  auto* const chosen_scores = reinterpret_cast<float*>(candidates + blockDim.x);
  const int id = threadIdx.x, chosen = settled(route.chosen);
  const bool exists = id < route.experts;
  const float bias = route.selection_bias != nullptr && exists ? route.selection_bias[id] : 0;
  const float* logit = settled(static_cast<const float*>(route.logits.data) + index_of(route.logits, blockIdx.x, id));
  float* const out = settled(static_cast<float*>(route.out.data) + index_of(route.out, blockIdx.x, 0));
  if (id < kLanes) lane_bests[id] = 0, candidate_count = 0;
  __syncthreads();
  wait_for_previous_kernel();

  float score = exists ? *logit * route.logit_scale : -INFINITY;
  if (route.softmax) {
    score = expf(score - block_max(score));
    score = __fdividef(score, block_sum(score));
  } else {
    score = sigmoid(score);
  }
  const uint32_t order = exists ? precedence(score + bias) : 0;
  atomicMax(lane_bests + id % kLanes, order);
  __syncthreads();
  int better_lanes = 0;
#pragma unroll
  for (const uint32_t best : lane_bests) better_lanes += best > order ? 1 : 0;
  const bool is_candidate = exists && better_lanes < chosen;
  const uint64_t key = uint64_t{order} << 32 | ~threadIdx.x;
  if (is_candidate) candidates[atomicAdd(&candidate_count, 1)] = key;
  __syncthreads();
  int slot = is_candidate ? 0 : chosen;
#pragma unroll 4
  for (int i = 0; i < candidate_count; ++i) slot += candidates[i] > key ? 1 : 0;
  if (slot < chosen) chosen_scores[slot] = score, out[slot] = static_cast<float>(id);
  __syncthreads();
  if (id >= chosen) return;
  float total = 1e-15F;
#pragma unroll 4
  for (int i = 0; i < chosen; ++i) total += chosen_scores[i];
  out[chosen + id] = chosen_scores[id] * (route.normalise ? __fdividef(route.weight_scale, total) : route.weight_scale);
}

// For more experts than a block has threads: one warp for each token takes the best, over and over.
__global__ void choose_in_turn(const Route route) {
  constexpr int kEach = kMostExperts / kLanes;
  begin_kernel();
  const int lane = threadIdx.x;
  const auto each = [&](auto action) {
    for (int i = 0; i < pieces(route.experts, kLanes); ++i) action(i, i * kLanes + lane);
  };
  float scores[kEach], largest = -INFINITY, total = 0;
  const float* logits = static_cast<const float*>(route.logits.data) + index_of(route.logits, blockIdx.x, 0);
  each([&](int i, int id) { scores[i] = id < route.experts ? logits[id] * route.logit_scale : -INFINITY; });
  if (route.softmax) {
    each([&](int i, int) { largest = fmaxf(largest, scores[i]); });
    largest = warp_max(largest);
    each([&](int i, int) { total += scores[i] = expf(scores[i] - largest); });
    total = warp_sum(total);
  }
  uint32_t orders[kEach];  // 0 once taken.
  each([&](int i, int id) {
    scores[i] = route.softmax ? __fdividef(scores[i], total) : sigmoid(scores[i]);
    const bool exists = id < route.experts;
    orders[i] = exists ? precedence(scores[i] + (route.selection_bias != nullptr ? route.selection_bias[id] : 0)) : 0;
  });

  float* out = static_cast<float*>(route.out.data) + index_of(route.out, blockIdx.x, 0);
  float chosen_total = 1e-15F;  // Lane i writes the slots i, i + 32 and so on.
  for (int slot = 0; slot < route.chosen; ++slot) {
    uint32_t best = 0, best_id = 0;
    float score = 0;
    each([&](int i, int id) {
      if (orders[i] > best) best = orders[i], best_id = id, score = scores[i];
    });
    const uint32_t top = __reduce_max_sync(kWholeWarp, best);
    const int chosen = __reduce_min_sync(kWholeWarp, best == top ? best_id : UINT32_MAX);
    if (chosen % kLanes == lane) orders[chosen / kLanes] = 0;
    chosen_total += score = __shfl_sync(kWholeWarp, score, chosen % kLanes);
    if (lane == slot % kLanes) out[slot] = static_cast<float>(chosen), out[route.chosen + slot] = score;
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
  const size_t first = output_index(routing, part, pair);
  for (int i = threadIdx.x; i < part.rows; i += blockDim.x) store(part.out, first + i, 0);
}

}  // namespace

void route(const Queue& queue, const Route& settings, int tokens) {
  if (settings.experts > kMostThreads) return launch<choose_in_turn>(queue, tokens, kLanes, 0, settings);
  const int threads = pieces(settings.experts, kLanes) * kLanes;
  launch<choose_by_rank>(queue, tokens, threads, threads * (sizeof(uint64_t) + sizeof(float)), settings);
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
