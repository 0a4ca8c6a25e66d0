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

// Of two ranks that send to each other at the same time, as in a collective.
struct ExchangeSpeed {
  double small_s = 0;      // The whole of an exchange of a few bytes.
  double paced_s = 0;      // The mean of such exchanges between spells of work, as in a Step.
  double bytes_per_s = 0;  // In each direction, over all of the pair's cables.
  double burst_bytes = 0;  // What a shaped link that has been idle passes at once.

  void fields(auto& visit) { visit(small_s, paced_s, bytes_per_s, burst_bytes); }
};

// Gives the speed to each rank. All ranks work at once, in rounds of pairs. A round takes about a tenth of a second, or
// the time of half a megabyte on a link that is slower than that.
std::vector<ExchangeSpeed> time_exchanges(Group& group);

// Returns when every rank has called it.
void line_up(Group& group);

// The median time of an exact all-sum over the whole group, for each of the rising sizes in `bytes`. It stops at a size
// that would take seconds, and throws if a sum is wrong.
std::vector<double> time_all_sums(Group& group, std::span<const uint64_t> bytes);

}  // namespace yoke
