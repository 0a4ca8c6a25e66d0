#include "cluster/devices.h"

#include <algorithm>
#include <charconv>

#include "backends/cpu/cpu_backend.h"
#include "backends/cuda/cuda_backend.h"
#include "backends/mlx/metal_gpu.h"
#include "cluster/ask_every_rank.h"
#include "cluster/mlx_meeting.h"

namespace yoke {
namespace {

constexpr bool kHasCuda = YOKE_HAS_CUDA, kHasMlx = YOKE_HAS_MLX;

CudaDevices cuda_devices() {
  if constexpr (kHasCuda) return find_cuda_devices();
  return {{}, "nvcc was not found when this build was configured"};
}

std::optional<MetalGpu> metal_gpu() {
  if constexpr (kHasMlx) return find_metal_gpu();
  return std::nullopt;
}

}  // namespace

std::string resolve_device(std::string_view name) {
  if (name == "cuda" && cuda_devices().gpus.empty()) {
    fail<UsageError>("cannot use the device 'cuda': {}; choose auto or cpu", cuda_devices().fault);
  }
  if (name == "cuda" || (name == "auto" && !cuda_devices().gpus.empty())) return "cuda";
  if (name == "auto" && metal_gpu()) return "mlx";
  if (name == "auto" || name == "cpu") {
    default_cpu_instruction_set();  // Refuses a bad YOKE_ISA before any rank starts.
    return "cpu";
  }
  if (name == "mlx" && kHasMlx) return "mlx";
  fail<UsageError>("this build has no device '{}'{}; choose auto, {}{}cpu", name,
                   name == "mlx" ? ", as MLX was not found when it was configured" : "", kHasCuda ? "cuda, " : "",
                   kHasMlx ? "mlx or " : "or ");
}

std::string gpu_of(std::string_view device) {
  const std::string_view kind = device.substr(0, device.find(':'));
  const std::vector<Card> cards = cards_of(kind);
  for (size_t card = 0; card < cards.size(); ++card) {
    if (on_card(kind, card) == device) return cards[card].id;
  }
  return "";
}

std::string describe_devices() {
  std::string devices = fmt::format("cpu ({})", default_cpu_instruction_set());
  if constexpr (kHasCuda) {
    const CudaDevices& found = find_cuda_devices();
    for (const CudaDevices::Gpu& gpu : found.gpus)
      devices += fmt::format(", cuda ({}, {})", gpu.name, describe_cuda_libraries());
    if (found.gpus.empty()) devices += fmt::format(", cuda (unusable: {})", found.fault);
  }
  if constexpr (kHasMlx) devices += ", " + describe_mlx();
  return devices;
}

std::vector<Card> cards_of(std::string_view device) {
  std::vector<Card> cards;
  if constexpr (kHasCuda) {
    for (const CudaDevices::Gpu& gpu : device == "cuda" ? find_cuda_devices().gpus : std::vector<CudaDevices::Gpu>()) {
      cards.push_back({gpu.name, gpu.uuid});
    }
  }
  if (const auto gpu = device == "mlx" ? metal_gpu() : std::nullopt) cards.push_back({gpu->name, "metal"});
  return cards;
}

uint64_t device_memory(std::string_view device) {
  if constexpr (kHasCuda) {
    if (device == "cuda") {
      uint64_t least = UINT64_MAX;
      for (const CudaDevices::Gpu& gpu : find_cuda_devices().gpus) {
        // For the driver, the libraries and a chunk's activations.
        const uint64_t reserved = std::clamp<uint64_t>(gpu.installed_bytes / 12, 1'500'000'000, 7'000'000'000);
        const uint64_t free = free_cuda_memory(gpu);
        least = std::min(least, free - std::min(reserved, free / 2));
      }
      return std::max<uint64_t>(least, 1);
    }
  }
  if (const auto gpu = device == "mlx" ? metal_gpu() : std::nullopt) {
    // For a chunk's activations and MLX's pool of freed buffers. Past the working set, macOS pages weights in and out.
    const uint64_t reserved = std::clamp<uint64_t>(gpu->working_set_bytes / 16, 1'000'000'000, 8'000'000'000);
    return std::max<uint64_t>(gpu->working_set_bytes - std::min(reserved, gpu->working_set_bytes / 2), 1);
  }
  return 0;
}

size_t preferred_step_tokens(std::string_view device) {
  if (const auto gpu = device == "mlx" ? metal_gpu() : std::nullopt) {
    return gpu->working_set_bytes >> 30 >= 16 ? 2048 : 1024;  // The larger is mlx-lm's.
  }
  if (device != "cuda") return 512;
  const uint64_t installed_gib =
      std::ranges::min(cuda_devices().gpus, {}, &CudaDevices::Gpu::installed_bytes).installed_bytes >> 30;
  return installed_gib >= 64 ? 8192 : installed_gib >= 20 ? 2048 : 1024;
}

std::string on_card(std::string_view device, size_t card) {
  return card == 0 ? std::string(device) : fmt::format("{}:{}", device, card);
}

std::unique_ptr<Backend> make_backend(std::string_view device, const Program& program, const WeightSource& weights,
                                      const BackendOptions& options, Group& group) {
  const std::string resolved = resolve_device(device.substr(0, device.find(':')));
  int card = 0;
  if (const size_t colon = device.find(':'); colon != std::string_view::npos)
    std::from_chars(device.data() + colon + 1, device.data() + device.size(), card);
  CudaIdentity own_gpu;
  if constexpr (kHasCuda) {
    if (resolved == "cuda") own_gpu = cuda_identity(card);
  }
  // A rank knows only its own device, so all are asked.
  std::vector<CudaIdentity> gpus;
  bool is_any_mlx = false;
  for (const auto& [name, gpu] :
       ask_every_rank(group, std::pair(resolved, std::pair(own_gpu.gpu, own_gpu.nccl_host)))) {
    is_any_mlx |= name == "mlx";
    gpus.push_back({gpu.first, gpu.second});
  }
  [[maybe_unused]] const MlxLink link =
      is_any_mlx ? meet_over_mlx(resolved == "mlx", program.share.team, group) : MlxLink::group;
  if constexpr (kHasCuda) {
    if (resolved == "cuda") return make_cuda_backend(program, weights, options, group, card, gpus);
  }
  if constexpr (kHasMlx) {
    if (resolved == "mlx") return make_mlx_backend(program, weights, options, group, link);
  }
  return make_cpu_backend(program, weights, options, group);
}

}  // namespace yoke
