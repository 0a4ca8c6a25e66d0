// Programs on NVIDIA GPUs of compute capability 8.0 and later.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "program/backend.h"

namespace yoke {

struct CudaDevices {
  struct Gpu {
    std::string name, uuid;
    uint64_t installed_bytes = 0;
  };
  std::vector<Gpu> gpus;
  std::string fault;  // Why there are none.
};

// What this machine has. None of these three starts a context, so they take no memory on a device.
const CudaDevices& find_cuda_devices();
// At this moment or, without NVIDIA's management library, all that is installed.
uint64_t free_cuda_memory(const CudaDevices::Gpu& gpu);
// Such as "cuBLASLt 130100". The order of its sums may differ between versions.
std::string describe_cuda_libraries();

// Tells the GPUs of a Group apart. All zeros stands for a rank on another kind of device.
struct CudaIdentity {
  std::array<char, 16> gpu{};
  uint64_t nccl_host = 0;  // NCCL takes one GPU for two if its ranks set NCCL_HOSTID differently.

  bool operator==(const CudaIdentity&) const = default;
};

CudaIdentity cuda_identity(int gpu);

// `identities` has one for each rank of the group.
std::unique_ptr<Backend> make_cuda_backend(const Program& program, const WeightSource& weights,
                                           const BackendOptions& options, Group& group, int gpu,
                                           std::span<const CudaIdentity> identities);

}  // namespace yoke
