// Barriers in shared memory that count arrivals and copied bytes, and the copies that they count.
#pragma once

#include "backends/cuda/kernels/device.cuh"

namespace yoke::cuda {

// It is used once.
struct Barrier {
  uint32_t address;

  __device__ void init(int arrivals) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  // Arrives once this thread's copy_piece() calls have completed.
  __device__ void arrive_after_pieces() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address) : "memory");
  }
  // From Hopper on.
  __device__ void arrive_expecting([[maybe_unused]] int bytes) const {
#if __CUDA_ARCH__ >= 900
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
#endif
  }

  __device__ void await() const {
#if __CUDA_ARCH__ >= 900
#define YOKE_BARRIER_TEST "mbarrier.try_wait.parity.shared.b64"
#else
#define YOKE_BARRIER_TEST "mbarrier.test_wait.parity.shared.b64"
#endif
    asm volatile("{ .reg .pred done; again: " YOKE_BARRIER_TEST " done, [%0], 0; @!done bra again; }" ::"r"(address)
                 : "memory");
#undef YOKE_BARRIER_TEST
  }
};

__device__ inline Barrier barrier_at(uint64_t* word) { return {shared_address(word)}; }

// Between init() and the block's or cluster's synchronisation, so that copies and other blocks see the barriers.
__device__ inline void publish_barriers() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
}

// From Hopper on. For data that is read once. Both addresses and the size are multiples of 16.
__device__ inline void copy_in_bulk([[maybe_unused]] uint32_t to, [[maybe_unused]] const void* from,
                                    [[maybe_unused]] int bytes, [[maybe_unused]] Barrier barrier) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(barrier.address), "l"(passing_policy())
      : "memory");
#endif
}

}  // namespace yoke::cuda
