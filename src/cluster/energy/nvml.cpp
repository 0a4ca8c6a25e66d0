// An NVIDIA GPU's sensor, through the library that comes with the driver.
#include <dlfcn.h>
#include <fmt/format.h>

#include "cluster/energy/sensor.h"

namespace yoke::energy {
namespace {

using Device = void*;
constexpr int kSuccess = 0;

// Calls the function of that name, which returns a status. The library stays loaded.
template <class... Arguments>
bool call(const char* name, Arguments... arguments) {
  static void* const kLibrary = ::dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  void* function = kLibrary != nullptr ? ::dlsym(kLibrary, name) : nullptr;
  return function != nullptr && reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == kSuccess;
}

// Null if NVML is absent or does not know it.
Device find_device(const std::string& uuid) {
  static const bool kIsReady = call("nvmlInit_v2");
  Device device = nullptr;
  return kIsReady && call("nvmlDeviceGetHandleByUUID", uuid.c_str(), &device) ? device : nullptr;
}

// It has 64 bits and starts with the driver, so it does not wrap. It moves only every 20 to 100 ms.
std::optional<double> read_energy(Device device) {
  uint64_t millijoules = 0;
  if (!call("nvmlDeviceGetTotalEnergyConsumption", device, &millijoules)) return std::nullopt;
  return static_cast<double>(millijoules) / 1e3;
}

}  // namespace

bool add_nvml(Sensors& sensors, const std::string& gpu) {
  Device device = find_device(gpu);
  if (device == nullptr || !read_energy(device)) {
    sensors.notes.push_back(device == nullptr ? fmt::format("NVML (libnvidia-ml.so.1) is absent or lacks {}", gpu)
                                              : fmt::format("NVML has no energy counter for {}", gpu));
    return false;
  }
  sensors.found.push_back({.id = gpu,
                           .name = "NVML " + gpu,
                           .covers = "a GPU with its memory",
                           .read = [device] { return read_energy(device); },
                           .period = Seconds(0.02)});
  return true;
}

uint64_t used_gpu_memory(const std::string& gpu) {
  struct {
    uint64_t total = 0, free = 0, used = 0;
  } memory;
  Device device = find_device(gpu);
  return device != nullptr && call("nvmlDeviceGetMemoryInfo", device, &memory) ? memory.used : 0;
}

}  // namespace yoke::energy
