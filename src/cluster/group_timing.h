// How fast a Group really is. All of its ranks call these together.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "comm/group.h"

namespace yoke {

struct PairSpeed {
  double latency_s = 0;    // Half a round trip.
  double bytes_per_s = 0;  // In one direction, over all of the pair's cables.

  void fields(auto& visit) { visit(latency_s, bytes_per_s); }
};

// Times one pair at a time. Gives the speeds from this rank to each higher one.
std::vector<PairSpeed> time_pairs(Group& group);

// The median time of an exact all-sum over the whole group, for each of the rising sizes in `bytes`. It stops at a size
// that would take seconds, and throws if a sum is wrong.
std::vector<double> time_all_sums(Group& group, std::span<const uint64_t> bytes);

}  // namespace yoke
