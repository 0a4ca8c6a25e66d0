// One clock for all ranks: that of rank 0.
#pragma once

#include "comm/group.h"

namespace yoke {

// How rank 0's clock stood against this rank's.
struct ClockOffset {
  Clock::time_point when;
  double ahead_s = 0, error_s = 0;
};

// All ranks call it together. It takes a few round trips to rank 0 for each.
ClockOffset compare_clocks(Group& group);

// In seconds on rank 0's clock, which may have drifted between the two comparisons.
double on_common_clock(Clock::time_point moment, const ClockOffset& before, const ClockOffset& after);

}  // namespace yoke
