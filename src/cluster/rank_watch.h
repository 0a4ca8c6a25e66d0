#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "cluster/energy/power_gauge.h"
#include "cluster/inbox.h"
#include "cluster/pulse.h"

namespace yoke {

// The thread beside a rank's compute thread. It sends Pulses however long a load or a Step takes, cancels the Group
// when a Halt is coming, and ends the process once nobody listens.
class RankWatch {
 public:
  // For the compute thread to keep up to date.
  struct Notes {
    std::atomic<Vitals::Task> task = Vitals::Task::none;
    std::atomic<uint64_t> orders = 0;
    std::atomic<double> allowance_s = 0;
    std::atomic<size_t> threads = 0;
    std::atomic<uint64_t> loaded_bytes = 0;
    std::mutex gauging;
    std::optional<energy::PowerGauge> power;  // Under that.
    std::mutex regrouping;                    // Held while the Group is reopened.
  };

  RankWatch(Channel& channel, Inbox& inbox, Group& group, Notes& notes);
  RankWatch(const RankWatch&) = delete;
  RankWatch& operator=(const RankWatch&) = delete;
  ~RankWatch();

 private:
  void run();
  Vitals::Sight look();
  Gauges read_gauges(const Vitals::Sight& sight);

  Channel& channel_;
  Inbox& inbox_;
  Group& group_;
  Notes& notes_;
  std::mutex mutex_;
  std::condition_variable ended_;
  bool has_ended_ = false;
  std::thread thread_;
};

}  // namespace yoke
