#include "backends/mlx/metal_gpu.h"

#include <mlx/backend/metal/metal.h>
#include <mlx/device.h>

namespace yoke {

std::optional<MetalGpu> find_metal_gpu() {
  namespace mx = ::mlx::core;
  // A virtual machine may have Metal but no GPU.
  if (!mx::metal::is_available() || mx::device_count(mx::Device::gpu) == 0) return std::nullopt;
  const auto& facts = mx::device_info(mx::Device::gpu);
  return MetalGpu{std::get<std::string>(facts.at("device_name")),
                  std::get<size_t>(facts.at("max_recommended_working_set_size"))};
}

}  // namespace yoke
