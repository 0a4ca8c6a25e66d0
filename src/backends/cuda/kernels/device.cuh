// Instructions and launching, for all kernels.
#pragma once

#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <type_traits>

#include "backends/cuda/kernels/common.h"

namespace yoke::cuda {

inline constexpr int kLanes = 32;
inline constexpr uint32_t kTwoOnes = 0x3F803F80;  // In BF16.
inline constexpr unsigned kWholeWarp = 0xFFFFFFFF;

__host__ __device__ constexpr int pieces(int count, int unit) { return (count + unit - 1) / unit; }

// Lets `kKernel` have all of the shared memory. Kernels overlap only if they divide a multiprocessor's memory alike.
template <auto kKernel>
void configure(const Queue& queue) {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, kKernel), "loading a kernel");
  const int most = queue.shared_bytes - static_cast<int>(attributes.sharedSizeBytes);
  check(cudaFuncSetAttribute(kKernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most), "configuring a kernel");
  check(cudaFuncSetAttribute(kKernel, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared),
        "configuring a kernel");
}

template <auto kKernel, class... Arguments>
void launch_in_clusters(const Queue& queue, dim3 blocks, dim3 cluster, int threads, size_t shared_bytes,
                        const Arguments&... arguments) {
  [[maybe_unused]] static const bool is_configured = (configure<kKernel>(queue), true);
  if (blocks.x == 0 || blocks.y == 0 || blocks.z == 0) return;
  cudaLaunchAttribute attributes[2] = {{cudaLaunchAttributeProgrammaticStreamSerialization},
                                       {cudaLaunchAttributeClusterDimension}};
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].val.clusterDim = {cluster.x, cluster.y, cluster.z};
  const unsigned count = !queue.overlaps ? 0 : cluster.x * cluster.y * cluster.z == 1 ? 1 : 2;
  const cudaLaunchConfig_t config{blocks, dim3(threads), shared_bytes, queue.stream, attributes, count};
  check(cudaLaunchKernelEx(&config, kKernel, arguments...), "launching a kernel");
}

template <auto kKernel, class... Arguments>
void launch(const Queue& queue, dim3 blocks, int threads, size_t shared_bytes, const Arguments&... arguments) {
  launch_in_clusters<kKernel>(queue, blocks, 1, threads, shared_bytes, arguments...);
}

__device__ inline void let_next_kernel_begin() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Every kernel must call this, since the next one waits for this one alone.
__device__ inline void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ inline void begin_kernel() {
  let_next_kernel_begin();
  wait_for_previous_kernel();
}

// Has a value worked out here and kept in a register, ahead of a wait. The compiler would rather put that off.
template <class T>
__device__ inline T settled(T value) {
  if constexpr (sizeof(T) == 8) {
    asm volatile("" : "+l"(value));
  } else if constexpr (std::is_same_v<T, float>) {
    asm volatile("" : "+f"(value));
  } else if constexpr (std::is_same_v<T, bool>) {
    return settled(int{value}) != 0;
  } else {
    asm volatile("" : "+r"(value));
  }
  return value;
}

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Asynchronous copies of 16 bytes to shared memory, which complete in groups.
__device__ inline void copy_piece(uint32_t to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}
// For data that is read once, so that it does not push what is used again out of the L2 cache.
__device__ inline uint64_t passing_policy() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}
__device__ inline void copy_passing_piece(uint32_t to, const void* from, uint64_t policy) {
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "l"(policy)
               : "memory");
}
// Reads `bytes` of them, and fills up with zeros.
__device__ inline void copy_piece(uint32_t to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
}
__device__ inline void close_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }
__device__ inline void wait_for_all_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
template <int kStillOpen>
__device__ inline void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kStillOpen) : "memory");
}

// sums[16][8] += a[16][16] * b[16][8], in BF16 pairs. A lane holds the sums of rows lane / 4 and 8 more, in columns
// lane % 4 * 2 and the next.
__device__ inline void multiply(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// These three read a 16 by 16 tile of BF16 in shared memory, whose rows are `pitch` bytes apart, as operands of
// multiply(). The right operands are two, for 8 columns of sums each.
__device__ inline void load_matrices(uint32_t (&out)[4], uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(address)
               : "memory");
}
__device__ inline void load_left(uint32_t (&a)[4], uint32_t tile, int pitch) {
  const int lane = threadIdx.x % kLanes;
  load_matrices(a, tile + lane % 16 * pitch + lane / 16 * 16);
}
// The tile's rows become columns of the sums.
__device__ inline void load_right_rows(uint32_t (&b)[4], uint32_t tile, int pitch) {
  const int lane = threadIdx.x % kLanes;
  load_matrices(b, tile + (lane % 8 + lane / 16 * 8) * pitch + lane / 8 % 2 * 16);
}
// The tile's columns become columns of the sums.
__device__ inline void load_right_columns(uint32_t (&b)[4], uint32_t tile, int pitch) {
  const int lane = threadIdx.x % kLanes;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3])
               : "r"(tile + lane % 16 * pitch + lane / 16 * 16)
               : "memory");
}

__device__ inline uint32_t pair_of(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
__device__ inline float low_of(uint32_t pair) { return __uint_as_float(pair << 16); }
__device__ inline float high_of(uint32_t pair) { return __uint_as_float(pair & 0xFFFF0000); }

__device__ inline uint32_t multiply_pairs(uint32_t a, uint32_t b) {
#if __CUDA_ARCH__ >= 900
  asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
#else
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(0x80008000));
#endif
  return a;
}

template <class T>
__device__ inline T* from_lane(T* own, int lane) {
  return reinterpret_cast<T*>(__shfl_sync(kWholeWarp, reinterpret_cast<uint64_t>(own), lane));
}

// Over each run of kWidth lanes.
template <int kWidth = kLanes>
__device__ inline float warp_sum(float value) {
#pragma unroll
  for (int step = kWidth / 2; step != 0; step /= 2) value += __shfl_xor_sync(kWholeWarp, value, step);
  return value;
}
template <int kWidth = kLanes>
__device__ inline float warp_max(float value) {
#pragma unroll
  for (int step = kWidth / 2; step != 0; step /= 2) value = fmaxf(value, __shfl_xor_sync(kWholeWarp, value, step));
  return value;
}

// over_warp(value) reduces a warp's values, and `neutral` changes no result.
template <class OverWarp>
__device__ inline float over_block(float value, float neutral, OverWarp over_warp) {
  __shared__ float results[kLanes];
  value = over_warp(value);
  __syncthreads();
  if (threadIdx.x % kLanes == 0) results[threadIdx.x / kLanes] = value;
  __syncthreads();
  return over_warp(threadIdx.x % kLanes < blockDim.x / kLanes ? results[threadIdx.x % kLanes] : neutral);
}
__device__ inline float block_sum(float value) {
  return over_block(value, 0, [](float own) { return warp_sum(own); });
}
__device__ inline float block_max(float value) {
  return over_block(value, -INFINITY, [](float own) { return warp_max(own); });
}

// Positive whole numbers in the order of the floats.
__device__ inline uint32_t order_of(float value) {
  const uint32_t bits = __float_as_uint(value + 0.0F);
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000;
}

__device__ inline float float_of(uint32_t order) {
  return __uint_as_float(order >> 31 != 0 ? order & 0x7FFFFFFF : ~order);
}

__device__ inline float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }
__device__ inline float silu(float x) { return x * sigmoid(x); }

// A View's elements are counted from its first.
__device__ inline size_t index_of(const View& view, int row, int column) {
  return static_cast<size_t>(row) * view.pitch + column;
}
__device__ inline float load(const View& view, size_t index) {
  return view.narrow ? low_of(static_cast<const uint16_t*>(view.data)[index])
                     : static_cast<const float*>(view.data)[index];
}
__device__ inline void store(const View& view, size_t index, float value) {
  if (view.narrow) {
    static_cast<uint16_t*>(view.data)[index] = pair_of(value, 0);
  } else {
    static_cast<float*>(view.data)[index] = value;
  }
}
// `index` is even.
__device__ inline void store_two(const View& view, size_t index, float first, float second) {
  if (view.narrow) {
    static_cast<uint32_t*>(view.data)[index / 2] = pair_of(first, second);
  } else {
    static_cast<float2*>(view.data)[index / 2] = {first, second};
  }
}

// The keys of one KV head in the page that holds `position`, from that position on. Its values follow at
// values_offset(cache).
__device__ inline std::byte* keys_at(const CacheView& cache, int sequence, int head, int position) {
  const uint32_t page = cache.tables[static_cast<size_t>(sequence) * cache.entries + position / kPageKeys];
  const int element = (head * kPageKeys + position % kPageKeys) * cache.head_dim;
  return cache.data + page * cache.page_bytes + static_cast<size_t>(element) * (cache.narrow ? 2 : 4);
}
__device__ inline int values_offset(const CacheView& cache) {
  return cache.kv_heads * kPageKeys * cache.head_dim * (cache.narrow ? 2 : 4);
}

}  // namespace yoke::cuda
