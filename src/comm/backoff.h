#pragma once

#include <algorithm>
#include <thread>
#include <utility>

#include "base/clock.h"
#include "comm/yield_budget.h"

namespace yoke {

// Paces a polling loop: it spins, then yields to ranks that share the core, then sleeps.
class Backoff {
 public:
  // Since the loop began, leaving out time for which the process was suspended, as its peers probably were too.
  Seconds waited() const { return waited_; }

  // Call after each poll. `was_busy` says that data moved, so more is likely to follow.
  void pause(bool was_busy) {
    const Clock::time_point before = std::exchange(now_, Clock::now());
    waited_ += std::min<Seconds>(now_ - before, kLongestGap);
    if (was_busy) idle_since_ = now_;
    const Seconds idle = now_ - idle_since_;
    if (idle < kSpinTime) return;
    if (idle < kYieldTime && yield_budget().allows(now_)) {
      offer_core();
    } else if (idle >= kLoneSpinTime) {
      std::this_thread::sleep_for(std::clamp(idle * kSleepShare, kShortestSleep, kLongestSleep));
    }
  }

 private:
  static YieldBudget& yield_budget() {
    thread_local YieldBudget budget;
    return budget;
  }

  // Even a yield that nobody takes up delays a small exchange by a tenth, so they are rare until someone does.
  void offer_core() {
    thread_local int eager_yields = 0;
    if (eager_yields == 0 && now_ - std::max(idle_since_, last_yield_) < kLoneSpinTime) return;
    std::this_thread::yield();
    last_yield_ = Clock::now();
    yield_budget().charge(now_, last_yield_);
    eager_yields = last_yield_ - now_ > kSpinTime ? kEagerYields : std::max(eager_yields - 1, 0);
  }

  static constexpr Seconds kSpinTime{3e-6}, kLoneSpinTime{30e-6}, kYieldTime{1e-3};
  static constexpr int kEagerYields = 32;
  // The kernel adds up to 50 us to a sleep, so waking is late by about 100 us or 1% of the wait.
  static constexpr Seconds kShortestSleep{40e-6}, kLongestSleep{2e-3};
  static constexpr double kSleepShare = 0.01;
  static constexpr Seconds kLongestGap{0.1};  // Between two polls of a process that is running.

  Clock::time_point now_ = Clock::now(), idle_since_ = now_, last_yield_ = now_;
  Seconds waited_{0};
};

}  // namespace yoke
