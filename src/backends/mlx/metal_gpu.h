#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace yoke {

struct MetalGpu {
  std::string name;
  // What macOS lets it keep resident, out of the memory that it shares with the processors. iogpu.wired_limit_mb sets
  // it.
  uint64_t working_set_bytes = 0;
};

// A Mac's. Nothing on Linux, where MLX runs on the processors.
std::optional<MetalGpu> find_metal_gpu();

}  // namespace yoke
