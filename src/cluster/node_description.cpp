#include "cluster/node_description.h"

#include <algorithm>

#include "backends/cpu/cpu_backend.h"
#include "base/platform.h"
#include "base/version.h"
#include "cluster/devices.h"

namespace yoke {
namespace {

uint64_t lower_limit(uint64_t one, uint64_t other) {
  return one == 0 || other == 0 ? std::max(one, other) : std::min(one, other);
}

}  // namespace

void Resources::limit(size_t most_threads, uint64_t most_memory) {
  threads = lower_limit(threads, most_threads);
  memory = lower_limit(memory, most_memory);
}

uint64_t NodeDescription::usable_memory() const {
  const uint64_t limited = lower_limit(resources.memory, device_memory);
  return limited != 0 ? limited : host_memory;
}

NodeDescription describe_this_machine(Resources resources) {
  const std::string device = resources.device = resolve_device(resources.device);
  Processors processors = available_processors();
  return {.name = host_name(),
          .release = std::string(version()),
          .machine = machine_id(),
          .identity = host_identity(),
          .resources = std::move(resources),
          .arithmetic = device == "cpu" ? fmt::format("cpu ({})", default_cpu_instruction_set())
                                        : fmt::format("{} of {}", device, describe_devices()),
          .processors = std::move(processors.ids),
          .useful_threads = processors.useful_threads,
          .host_memory = memory_limit(),
          .device_memory = device_memory(device),
          .lockable_memory = locked_memory_limit(),
          .preferred_step_tokens = preferred_step_tokens(device),
          .interfaces = network_interfaces(),
          .rdma_devices = rdma_device_names(),
          .cards = cards_of(device)};
}

}  // namespace yoke
