// An NVIDIA GPU's sensor.
#include "base/nvml.h"

#include <fmt/format.h>

#include "cluster/energy/sensor.h"

namespace yoke::energy {

bool add_nvml(Sensors& sensors, const std::string& gpu) {
  if (!nvml::joules_of(gpu)) {
    sensors.notes.push_back(nvml::memory_of(gpu) ? fmt::format("NVML has no energy counter for {}", gpu)
                                                 : fmt::format("NVML (libnvidia-ml.so.1) is absent or lacks {}", gpu));
    return false;
  }
  sensors.found.push_back({.id = gpu,
                           .name = "NVML " + gpu,
                           .covers = "a GPU with its memory",
                           .read = [gpu] { return nvml::joules_of(gpu); },
                           .period = Seconds(0.02)});
  return true;
}

uint64_t used_gpu_memory(const std::string& gpu) { return nvml::memory_of(gpu).value_or(nvml::Memory()).used; }

}  // namespace yoke::energy
