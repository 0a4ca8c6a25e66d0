#pragma once

#include <algorithm>

#include "base/clock.h"

namespace yoke {

// A yield is the quickest way to lend a core to another rank. But a busy program that is lent it keeps it for a whole
// time slice, at every exchange, whereas a thread that sleeps is let back when it wakes. So a waiting thread may lose
// only a small share of its time in such yields, and past that it sleeps instead.
class YieldBudget {
 public:
  bool allows(Clock::time_point now) const { return repaid_at_ - now < kCredit / kShare; }

  void charge(Clock::time_point began, Clock::time_point ended) {
    if (ended - began < kShortestSlice) return;
    const Seconds lost = std::min<Seconds>(ended - began, kLongestSlice);  // More is a suspension, or a peer's work.
    repaid_at_ = std::max(repaid_at_, ended) + std::chrono::duration_cast<Clock::duration>(lost / kShare);
  }

 private:
  static constexpr double kShare = 0.15;
  static constexpr Seconds kShortestSlice{1.2e-3}, kLongestSlice{4e-3};
  static constexpr Seconds kCredit{10e-3};  // So that a few interruptions change nothing.

  Clock::time_point repaid_at_;
};

}  // namespace yoke
