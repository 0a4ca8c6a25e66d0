// What a rank tells onlookers of itself, with each Pulse.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace yoke {

struct Gauges {
  struct Power {
    std::string sensor, covers;  // Ranks of one machine give the same for a sensor that they share.
    bool is_whole_machine = false;
    double watts = 0;

    void fields(auto& visit) { visit(sensor, covers, is_whole_machine, watts); }
  };

  uint64_t memory_bytes = 0;         // Resident, or 0 before the first Pulse.
  uint64_t device_memory_bytes = 0;  // In use on its GPU, by all processes; 0 if unknown.
  uint64_t bytes_sent = 0;           // To other ranks, since the Group was formed.
  uint64_t loaded_bytes = 0;         // Of weights.
  std::vector<Power> power;

  void fields(auto& visit) { visit(memory_bytes, device_memory_bytes, bytes_sent, loaded_bytes, power); }
};

}  // namespace yoke
