// Owners of the CUDA runtime's resources.
#pragma once

#include <memory>
#include <string>

#include "backends/cuda/kernels/common.h"

namespace yoke::cuda {

class Memory {
 public:
  Memory() = default;
  // `purpose` completes "memory for", in the error if there is not enough. Neither kind is cleared.
  static Memory on_device(size_t bytes, const char* purpose);
  // On the host, where kernels can reach it at the same address.
  static Memory pinned(size_t bytes, const char* purpose);

  template <class T = std::byte>
  T* data() const {
    return static_cast<T*>(data_.get());
  }

 private:
  std::unique_ptr<void, cudaError_t (*)(void*)> data_{nullptr, nullptr};
};

// A stream on one GPU. Making it also makes that GPU the calling thread's own.
class Stream {
 public:
  explicit Stream(int gpu);

  int gpu() const { return gpu_; }
  const Queue& queue() const { return queue_; }
  cudaStream_t get() const { return queue_.stream; }

  // Between any kinds of memory. The host may reuse its source at once unless that is pinned.
  void copy(void* to, const void* from, size_t bytes) const;
  void copy_rows(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t row_bytes, size_t rows) const;
  void wait() const;
  bool is_idle() const;
  // Whether a display's watchdog ends kernels that run for seconds.
  bool has_watchdog() const;

 private:
  int gpu_;
  Queue queue_{};
  std::unique_ptr<CUstream_st, cudaError_t (*)(cudaStream_t)> stream_{nullptr, cudaStreamDestroy};
};

std::string describe_gpu(int gpu);

// For tests: YOKE_CUDA_MODEST=1 makes any GPU do without cuBLASLt and all that the least of its kind lacks.
bool acts_modestly();

}  // namespace yoke::cuda
