#include "cluster/devices.h"

#include <algorithm>
#include <charconv>

#include "backends/cpu/cpu_backend.h"
#include "backends/cuda/cuda_backend.h"
#include "backends/mlx/mlx_backend.h"

namespace yoke {
namespace {

constexpr bool kHasCuda = YOKE_HAS_CUDA, kHasMlx = YOKE_HAS_MLX;

CudaDevices cuda_devices() {
  if constexpr (kHasCuda) return find_cuda_devices();
  return {{}, "nvcc was not found when this build was configured"};
}

// A rank knows only its own device and team, so all are asked.
template <class Answer>
std::vector<Answer> ask_every_rank(Group& group, Answer own) {
  std::vector<Answer> answers(group.size(), own);
  std::vector<size_t> offsets(group.size() + 1);
  for (size_t i = 0; i < offsets.size(); ++i) offsets[i] = i * sizeof(Answer);
  if (group.size() > 1) group.all_gather({0, group.size()}, std::as_writable_bytes(std::span(answers)), offsets);
  return answers;
}

bool is_on_this_machine(const PeerLink& link) {
  return !link.cables.empty() &&
         (link.cables[0].transport == "shm" || link.cables[0].local_address == link.cables[0].remote_address);
}

// MLX's ring joins only MLX ranks and has no subgroups, and we set it up on the loopback interface.
MlxLink agree_on_mlx_link(bool is_mlx, Range team, Group& group) {
  const bool suits_ring = is_mlx && (team.size() == 1 || team.size() == group.size()) &&
                          std::ranges::all_of(group.links(), is_on_this_machine);
  const bool all_do = std::ranges::count(ask_every_rank(group, static_cast<uint8_t>(suits_ring)), 0) == 0;
  return group.size() > 1 && all_do ? MlxLink::ring : MlxLink::group;
}

}  // namespace

std::string resolve_device(std::string_view name) {
  if (name == "cuda" && cuda_devices().gpus.empty()) {
    fail<UsageError>("cannot use the device 'cuda': {}; choose auto or cpu", cuda_devices().fault);
  }
  if (name == "cuda" || (name == "auto" && !cuda_devices().gpus.empty())) return "cuda";
  if (name == "auto" || name == "cpu") {
    default_cpu_instruction_set();  // Refuses a bad YOKE_ISA before any rank starts.
    return "cpu";
  }
  if (name == "mlx" && kHasMlx) return "mlx";
  fail<UsageError>("this build has no device '{}'{}; choose auto, {}{}cpu", name,
                   name == "mlx" ? ", as MLX was not found when it was configured" : "", kHasCuda ? "cuda, " : "",
                   kHasMlx ? "mlx or " : "or ");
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
  return 0;
}

size_t preferred_step_tokens(std::string_view device) {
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
  [[maybe_unused]] const MlxLink link = agree_on_mlx_link(resolved == "mlx", program.share.team, group);
  int card = 0;
  if (const size_t colon = device.find(':'); colon != std::string_view::npos)
    std::from_chars(device.data() + colon + 1, device.data() + device.size(), card);
  CudaIdentity own_gpu;
  if constexpr (kHasCuda) {
    if (resolved == "cuda") own_gpu = cuda_identity(card);
  }
  const std::vector<CudaIdentity> gpus = ask_every_rank(group, own_gpu);
  if constexpr (kHasCuda) {
    if (resolved == "cuda") return make_cuda_backend(program, weights, options, group, card, gpus);
  }
  if constexpr (kHasMlx) {
    if (resolved == "mlx") return make_mlx_backend(program, weights, options, group, link);
  }
  return make_cpu_backend(program, weights, options, group);
}

}  // namespace yoke
