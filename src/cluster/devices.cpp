#include "cluster/devices.h"

#include <algorithm>
#include <numeric>

#include "backends/cpu/cpu_backend.h"
#include "backends/mlx/mlx_backend.h"

namespace yoke {
namespace {

constexpr bool kHasMlx = YOKE_HAS_MLX;

bool true_on_every_rank(Group& group, bool own) {
  std::vector<uint8_t> answers(group.size(), own ? 1 : 0);
  std::vector<size_t> offsets(group.size() + 1);
  std::iota(offsets.begin(), offsets.end(), 0);
  group.all_gather({0, group.size()}, std::as_writable_bytes(std::span(answers)), offsets);
  return std::ranges::count(answers, 0) == 0;
}

// MLX's ring joins only MLX ranks and has no subgroups. A rank knows only its own device and team, so all are asked.
MlxLink agree_on_mlx_link(bool is_mlx, Range team, Group& group) {
  const bool suits_ring = is_mlx && (team.size() == 1 || team.size() == group.size());
  return group.size() > 1 && true_on_every_rank(group, suits_ring) ? MlxLink::ring : MlxLink::group;
}

}  // namespace

std::string resolve_device(std::string_view name) {
  if (name == "auto" || name == "cpu") {
    default_cpu_instruction_set();  // Refuses a bad YOKE_ISA before any rank starts.
    return "cpu";
  }
  if (name == "mlx" && kHasMlx) return "mlx";
  fail<UsageError>("this build has no device '{}'{}; choose {}", name,
                   name == "mlx" ? ", as MLX was not found when it was configured" : "",
                   kHasMlx ? "auto, cpu or mlx" : "auto or cpu");
}

std::string describe_devices() {
  std::string devices = fmt::format("cpu ({})", default_cpu_instruction_set());
  if constexpr (kHasMlx) devices += ", " + describe_mlx();
  return devices;
}

uint64_t device_memory(std::string_view /*device*/) { return 0; }

size_t preferred_step_tokens(std::string_view device) { return device == "cuda" ? 4096 : 512; }

std::unique_ptr<Backend> make_backend(std::string_view device, const Program& program, const WeightSource& weights,
                                      const BackendOptions& options, Group& group) {
  const bool is_mlx = resolve_device(device) == "mlx";
  [[maybe_unused]] const MlxLink link = agree_on_mlx_link(is_mlx, program.share.team, group);
  if constexpr (kHasMlx) {
    if (is_mlx) return make_mlx_backend(program, weights, options, group, link);
  }
  return make_cpu_backend(program, weights, options, group);
}

}  // namespace yoke
