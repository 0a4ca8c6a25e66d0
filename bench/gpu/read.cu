#include "read.h"

namespace {

constexpr int kThreads = 512, kLoads = 4;

__device__ unsigned sink;

__global__ void read(const uint4* data) {
  unsigned all = 0;
  for (int i = 0; i < kLoads; ++i) {
    const uint4 piece = __ldcs(data + (static_cast<size_t>(blockIdx.x) * kLoads + i) * kThreads + threadIdx.x);
    all ^= piece.x ^ piece.y ^ piece.z ^ piece.w;
  }
  if (all == 0x12345678) sink = all;  // Keeps the loads.
}

}  // namespace

void stream_through(const yoke::cuda::Queue& queue, const void* data, size_t bytes) {
  read<<<bytes / (kThreads * kLoads * sizeof(uint4)), kThreads, 0, queue.stream>>>(static_cast<const uint4*>(data));
}
