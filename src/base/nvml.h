// What NVIDIA's driver tells of a GPU, named by its UUID. Each answer is empty if NVML is absent or cannot say.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace yoke::nvml {

struct Memory {
  uint64_t total = 0, free = 0, used = 0;  // Bytes, in NVML's order.
};

std::optional<Memory> memory_of(const std::string& gpu);
// The counter has 64 bits and starts with the driver, so it does not wrap. It moves only every 20 to 100 ms.
std::optional<double> joules_of(const std::string& gpu);

}  // namespace yoke::nvml
