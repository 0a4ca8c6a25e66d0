#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/interfaces.h"
#include "cluster/card.h"

namespace yoke {

// What a user gives to a rank, with --device, --threads and --memory.
struct Resources {
  std::string device = "auto";
  size_t threads = 0;   // 0 shares out the cores.
  uint64_t memory = 0;  // In bytes; 0 shares the machine's.

  void fields(auto& visit) { visit(device, threads, memory); }

  // Takes the lower of each, where 0 sets no limit.
  void limit(size_t most_threads, uint64_t most_memory);
};

// What a machine offers to one rank.
struct NodeDescription {
  std::string name, release;
  std::string machine;     // Nodes with the same one compete for its cores and memory.
  std::string identity;    // See host_identity().
  Resources resources;     // The device is resolved.
  std::string arithmetic;  // The device and its instruction set. Nodes with the same one round alike.
  std::vector<int> processors;
  size_t useful_threads = 1;
  uint64_t host_memory = 0;
  uint64_t device_memory = 0;  // Of each card; 0 if the device uses the host's.
  uint64_t lockable_memory = 0;
  size_t preferred_step_tokens = 0;
  std::vector<NetworkInterface> interfaces;
  std::vector<std::string> rdma_devices;
  std::vector<Card> cards;

  void fields(auto& visit) {
    visit(name, release, machine, identity, resources, arithmetic, processors, useful_threads, host_memory,
          device_memory, lockable_memory, preferred_step_tokens, interfaces, rdma_devices, cards);
  }

  // What its ranks together, or as chosen each one, may fill with weights and cache.
  uint64_t usable_memory() const;
};

NodeDescription describe_this_machine(Resources resources);

}  // namespace yoke
