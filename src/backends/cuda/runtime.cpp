#include "backends/cuda/runtime.h"

#include <algorithm>
#include <cstdlib>

#include "backends/cuda/cuda_backend.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/hash.h"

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

CudaDevices search_devices() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    return {0, fmt::format("no NVIDIA driver for CUDA {} or later was found", CUDART_VERSION / 1000)};
  }
  if (status != cudaSuccess) return {0, cudaGetErrorString(status)};
  CudaDevices devices{static_cast<size_t>(count), describe_gpu(0), UINT64_MAX};
  for (int gpu = 0; gpu < count; ++gpu) {
    const cudaDeviceProp properties = properties_of(gpu);
    if (properties.major < 8) {
      return {0,
              fmt::format("the {} has compute capability {}.{}, and yoke needs 8.0; CUDA_VISIBLE_DEVICES can hide it",
                          properties.name, properties.major, properties.minor)};
    }
    devices.memory_bytes = std::min<uint64_t>(devices.memory_bytes, properties.totalGlobalMem);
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
            attribute_of(gpu, cudaDevAttrMaxSharedMemoryPerBlockOptin),
            attribute_of(gpu, cudaDevAttrComputeCapabilityMajor) >= 9};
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

int gpu_of_rank(size_t rank) {
  const CudaDevices& devices = find_cuda_devices();
  if (devices.count == 0) fail("cannot use --device cuda: {}", devices.description);
  return static_cast<int>(rank % devices.count);
}

std::string describe_gpu(int gpu) { return fmt::format("cuda ({})", properties_of(gpu).name); }

}  // namespace cuda

const CudaDevices& find_cuda_devices() {
  static const CudaDevices kDevices = cuda::search_devices();
  return kDevices;
}

CudaIdentity cuda_identity(size_t rank) {
  const char* host = std::getenv("NCCL_HOSTID");
  CudaIdentity identity{.nccl_host = hash_text(host != nullptr ? host : "")};
  std::ranges::copy(cuda::properties_of(cuda::gpu_of_rank(rank)).uuid.bytes, identity.gpu.begin());
  return identity;
}

}  // namespace yoke
