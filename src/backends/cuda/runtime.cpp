#include "backends/cuda/runtime.h"

#include <algorithm>
#include <cstdlib>

#include "backends/cuda/cuda_backend.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/nvml.h"

namespace yoke {
namespace cuda {
namespace {

cudaDeviceProp properties_of(int gpu) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, gpu), "asking about the GPU");
  return properties;
}

int attribute_of(int gpu, cudaDeviceAttr attribute) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, gpu), "asking about the GPU");
  return value;
}

// As NVIDIA's tools spell it.
std::string uuid_of(const cudaDeviceProp& properties) {
  std::string text = "GPU";
  for (size_t i = 0; i < sizeof properties.uuid.bytes; ++i) {
    const bool begins_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
    text += fmt::format("{}{:02x}", begins_group ? "-" : "", static_cast<unsigned char>(properties.uuid.bytes[i]));
  }
  return text;
}

CudaDevices search_devices() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    return {{}, fmt::format("no NVIDIA driver for CUDA {} or later was found", CUDART_VERSION / 1000)};
  }
  if (status != cudaSuccess) return {{}, cudaGetErrorString(status)};
  CudaDevices devices;
  for (int gpu = 0; gpu < count; ++gpu) {
    const cudaDeviceProp properties = properties_of(gpu);
    if (properties.major < 8) {
      return {{},
              fmt::format("the {} has compute capability {}.{}, and yoke needs 8.0; CUDA_VISIBLE_DEVICES can hide it",
                          properties.name, properties.major, properties.minor)};
    }
    devices.gpus.push_back({properties.name, uuid_of(properties), properties.totalGlobalMem});
  }
  return devices;
}

}  // namespace

void check(cudaError_t status, const char* action) {
  if (status != cudaSuccess) fail("CUDA failed while {}: {}", action, cudaGetErrorString(status));
}

Memory Memory::on_device(size_t bytes, const char* purpose) {
  void* data = nullptr;
  const cudaError_t status = cudaMalloc(&data, std::max<size_t>(bytes, 1));
  if (size_t free = 0, total = 0; status == cudaErrorMemoryAllocation && cudaMemGetInfo(&free, &total) == cudaSuccess) {
    fail(
        "the GPU has {} of its {} free, and {} needs {}; end what else uses it, or take less with --memory, "
        "--prefill-step-size or --quantize",
        format_byte_size(free), format_byte_size(total), purpose, format_byte_size(bytes));
  }
  check(status, "allocating memory");
  Memory memory;
  memory.data_ = {data, cudaFree};
  return memory;
}

Memory Memory::pinned(size_t bytes, const char* purpose) {
  void* data = nullptr;
  if (const cudaError_t status = cudaMallocHost(&data, std::max<size_t>(bytes, 1)); status != cudaSuccess) {
    fail("cannot pin {} of host memory for {}: {}", format_byte_size(bytes), purpose, cudaGetErrorString(status));
  }
  Memory memory;
  memory.data_ = {data, cudaFreeHost};
  return memory;
}

Stream::Stream(int gpu) : gpu_(gpu) {
  check(cudaSetDevice(gpu), "opening the GPU");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
  stream_.reset(stream);
  queue_ = {stream, attribute_of(gpu, cudaDevAttrMultiProcessorCount),
            acts_modestly() ? kLeastSharedBytes : attribute_of(gpu, cudaDevAttrMaxSharedMemoryPerBlockOptin),
            !acts_modestly() && was_compiled_to_overlap()};
}

void Stream::copy(void* to, const void* from, size_t bytes) const {
  if (bytes != 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, get()), "copying");
}

void Stream::copy_rows(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t row_bytes,
                       size_t rows) const {
  if (to_pitch == row_bytes && from_pitch == row_bytes) return copy(to, from, rows * row_bytes);
  if (row_bytes * rows == 0) return;
  check(cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, row_bytes, rows, cudaMemcpyDefault, get()), "copying");
}

void Stream::wait() const { check(cudaStreamSynchronize(get()), "running kernels"); }

bool Stream::is_idle() const {
  const cudaError_t status = cudaStreamQuery(get());
  if (status != cudaErrorNotReady) check(status, "running kernels");
  return status == cudaSuccess;
}

bool Stream::has_watchdog() const { return attribute_of(gpu_, cudaDevAttrKernelExecTimeout) != 0; }

bool acts_modestly() { return std::getenv("YOKE_CUDA_MODEST") != nullptr; }

std::string describe_gpu(int gpu) { return fmt::format("cuda ({})", properties_of(gpu).name); }

}  // namespace cuda

const CudaDevices& find_cuda_devices() {
  static const CudaDevices kDevices = cuda::search_devices();
  return kDevices;
}

uint64_t free_cuda_memory(const CudaDevices::Gpu& gpu) {
  const std::optional<nvml::Memory> memory = nvml::memory_of(gpu.uuid);
  return memory ? std::min(memory->free, gpu.installed_bytes) : gpu.installed_bytes;
}

CudaIdentity cuda_identity(int gpu) {
  const char* host = std::getenv("NCCL_HOSTID");
  CudaIdentity identity{.nccl_host = hash_text(host != nullptr ? host : "")};
  std::ranges::copy(cuda::properties_of(gpu).uuid.bytes, identity.gpu.begin());
  return identity;
}

}  // namespace yoke
