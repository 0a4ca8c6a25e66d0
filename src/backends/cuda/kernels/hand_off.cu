#include <algorithm>

#include "backends/cuda/kernels/device.cuh"
#include "backends/cuda/kernels/hand_off.h"

namespace yoke::cuda {
namespace {

constexpr int kThreads = 512;

__device__ inline uint64_t nanoseconds() {
  uint64_t time;
  asm volatile("mov.u64 %0, %globaltimer;" : "=l"(time));
  return time;
}

// Calls move(a float or float4 in the view, its index on the host) for this thread's share of the values.
template <class Move>
__device__ inline void share_out(const View& view, int rows, int width, Move move) {
  const int unit = width % 4 == 0 ? 4 : 1;
  for (int i = (blockIdx.x * kThreads + threadIdx.x) * unit; i < rows * width; i += gridDim.x * kThreads * unit) {
    float* own = static_cast<float*>(view.data) + index_of(view, i / width, i % width);
    if (unit == 4) move(reinterpret_cast<float4*>(own), i / 4);
    if (unit == 1) move(own, i);
  }
}

__global__ void exchange(const __grid_constant__ HandOff h) {
  begin_kernel();
  share_out(h.in, h.rows, h.in_width, [&]<class T>(T* own, int i) { reinterpret_cast<T*>(h.values)[i] = *own; });
  __syncthreads();
  if (threadIdx.x == 0) {
    volatile HandOffFlags::Block& flags = h.flags->blocks[blockIdx.x];
    __threadfence_system();
    flags.arrived = h.number;
    uint64_t start = 0;
    for (uint32_t polls = 1; flags.answered < h.number; ++polls) {
      if (polls % 1024 != 0) continue;
      if (start == 0) start = nanoseconds();
      if (nanoseconds() - start > h.patience_ns) flags.timed_out = 1, flags.answered = UINT32_MAX;
    }
  }
  __syncthreads();
  share_out(h.out, h.rows, h.out_width,
            [&]<class T>(T* own, int i) { *own = __ldcv(reinterpret_cast<T*>(h.values) + i); });
}

__global__ void place(View in, int width, View out, int first, int out_width) {
  begin_kernel();
  const int column = blockIdx.y * kThreads + threadIdx.x;
  if (column >= out_width) return;
  const bool is_own = column >= first && column < first + width;
  store(out, index_of(out, blockIdx.x, column), is_own ? load(in, index_of(in, blockIdx.x, column - first)) : 0);
}

}  // namespace

bool was_compiled_to_overlap() {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, place), "loading a kernel");
  return attributes.ptxVersion >= 90;
}

int hand_off_blocks(const HandOff& settings) {
  const int values = settings.rows * std::max(settings.in_width, settings.out_width);
  return std::clamp(pieces(values, 4 * kThreads), 1, kMostHandOffBlocks);
}

void hand_off(const Queue& queue, const HandOff& settings) {
  launch<exchange>(queue, hand_off_blocks(settings), kThreads, 0, settings);
}

void place_columns(const Queue& queue, View in, int width, View out, int first, int out_width, int rows) {
  launch<place>(queue, dim3(rows, pieces(out_width, kThreads)), kThreads, 0, in, width, out, first, out_width);
}

}  // namespace yoke::cuda
