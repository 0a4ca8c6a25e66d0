// Programs on NVIDIA GPUs of compute capability 8.0 and later.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>

#include "program/backend.h"

namespace yoke {

struct CudaDevices {
  size_t count = 0;
  std::string description;    // Of the first, such as "cuda (NVIDIA H100)"; or why there is none.
  uint64_t memory_bytes = 0;  // Of the smallest.
};

// What this machine has. It starts no context, so it takes no memory on a device.
const CudaDevices& find_cuda_devices();

// Tells the GPUs of a Group apart. All zeros stands for a rank on another kind of device.
struct CudaIdentity {
  std::array<char, 16> gpu{};
  uint64_t nccl_host = 0;  // NCCL takes one GPU for two if its ranks set NCCL_HOSTID differently.

  bool operator==(const CudaIdentity&) const = default;
};

// A machine's ranks take its GPUs in turn.
CudaIdentity cuda_identity(size_t rank);

// `identities` has one for each rank of the group.
std::unique_ptr<Backend> make_cuda_backend(const Program& program, const WeightSource& weights,
                                           const BackendOptions& options, Group& group,
                                           std::span<const CudaIdentity> identities);

}  // namespace yoke
