#include "base/nvml.h"

#include <dlfcn.h>

namespace yoke::nvml {
namespace {

// Calls the function of that name, and says whether it succeeded. The library stays loaded.
template <class... Arguments>
bool call(const char* name, Arguments... arguments) {
  static void* const kLibrary = ::dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  void* function = kLibrary != nullptr ? ::dlsym(kLibrary, name) : nullptr;
  return function != nullptr && reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
}

void* find_device(const std::string& uuid) {
  static const bool kIsReady = call("nvmlInit_v2");
  void* device = nullptr;
  return kIsReady && call("nvmlDeviceGetHandleByUUID", uuid.c_str(), &device) ? device : nullptr;
}

template <class Answer>
std::optional<Answer> ask(const char* name, const std::string& gpu) {
  void* device = find_device(gpu);
  Answer answer{};
  return device != nullptr && call(name, device, &answer) ? std::optional(answer) : std::nullopt;
}

}  // namespace

std::optional<Memory> memory_of(const std::string& gpu) { return ask<Memory>("nvmlDeviceGetMemoryInfo", gpu); }

std::optional<double> joules_of(const std::string& gpu) {
  const std::optional<uint64_t> millijoules = ask<uint64_t>("nvmlDeviceGetTotalEnergyConsumption", gpu);
  return millijoules ? std::optional(static_cast<double>(*millijoules) / 1e3) : std::nullopt;
}

}  // namespace yoke::nvml
