// Runs of 32 tokens are dealt out to groups. At least k tokens reach the k-th largest of the groups' best scores, and
// few others do.
#include "backends/cuda/kernels/device.cuh"
#include "backends/cuda/kernels/shortlist.h"
#include "base/hash.h"

namespace yoke::cuda {
namespace {

constexpr int kThreads = 256;

struct Row {
  const float* logits;
  int width, first_token;
  ShortlistRequest request;

  // Calls use(column, place in the order of the scores) for this lane's tokens in the group.
  template <class Use>
  __device__ void scan(int group, Use use) const {
#pragma unroll 8
    for (int column = group * kLanes + threadIdx.x % kLanes; column < width; column += kShortlistGroups * kLanes) {
      float score = logits[column];
      if (request.temperature != 0) score = noisy(score, first_token + column);
      use(column, order_of(isnan(score) ? INFINITY : score));
    }
  }

  __device__ __noinline__ float noisy(float logit, int token) const {
    const double uniform = static_cast<double>((random_bits(request.key, token) | 1 << 11) >> 11) * 0x1p-53;
    return static_cast<float>(logit - request.temperature * log(-log1p(-uniform)));
  }
};

__device__ inline Row row_at(View logits, int width, int first_token, const ShortlistRequest* requests) {
  return {static_cast<const float*>(logits.data) + index_of(logits, blockIdx.y, 0), width, first_token,
          requests[blockIdx.y]};
}

// A warp for each group.
__global__ void find_bests(View logits, int width, int first_token, const ShortlistRequest* requests, uint32_t* bests) {
  begin_kernel();
  const Row row = row_at(logits, width, first_token, requests);
  if (row.request.count == 0) return;
  const int group = (blockIdx.x * kThreads + threadIdx.x) / kLanes;
  uint32_t best = 0;
  row.scan(group, [&](int, uint32_t order) { best = max(best, order); });
  best = __reduce_max_sync(kWholeWarp, best);
  if (threadIdx.x % kLanes == 0) bests[blockIdx.y * kShortlistGroups + group] = best;
}

// A thread for each group.
__global__ __launch_bounds__(kShortlistGroups) void collect(View logits, int width, int first_token,
                                                            const ShortlistRequest* requests, const uint32_t* bests,
                                                            Shortlist* lists) {
  __shared__ int count;
  begin_kernel();
  const Row row = row_at(logits, width, first_token, requests);
  if (row.request.count == 0) return;
  if (threadIdx.x == 0) count = 0;
  const uint32_t best = bests[blockIdx.y * kShortlistGroups + threadIdx.x];
  uint32_t threshold = 0;
  for (uint32_t bit = 1U << 31; bit != 0; bit /= 2) {
    if (__syncthreads_count(best >= (threshold | bit)) >= row.request.count) threshold |= bit;
  }
  Shortlist& list = lists[blockIdx.y];
  for (unsigned left = __ballot_sync(kWholeWarp, best >= threshold); left != 0; left &= left - 1) {
    row.scan(threadIdx.x / kLanes * kLanes + __ffs(left) - 1, [&](int column, uint32_t order) {
      if (order < threshold) return;
      const int place = atomicAdd(&count, 1);
      if (place < Shortlist::kMost) list.entries[place] = {row.logits[column], first_token + column};
    });
  }
  __syncthreads();
  if (threadIdx.x == 0) list.count = count;
}

}  // namespace

void make_shortlists(const Queue& queue, View logits, int width, int first_token, int rows,
                     const ShortlistRequest* requests, uint32_t* scratch, Shortlist* lists) {
  launch<find_bests>(queue, dim3(kShortlistGroups * kLanes / kThreads, rows), kThreads, 0, logits, width, first_token,
                     requests, scratch);
  launch<collect>(queue, dim3(1, rows), kShortlistGroups, 0, logits, width, first_token, requests,
                  static_cast<const uint32_t*>(scratch), lists);
}

}  // namespace yoke::cuda
