#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "cluster/energy/sensor.h"

namespace yoke::energy {

// Reads one sensor on a thread of its own, and notes each time that it has moved.
class Meter {
 public:
  struct Reading {
    Clock::time_point moment;
    double joules = 0;
  };

  explicit Meter(Sensor sensor);
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;
  ~Meter();

  const Sensor& sensor() const { return sensor_; }
  // Waits for a reading from after `moment`, and returns whether one came by the `deadline`.
  bool await_reading(Clock::time_point moment, Clock::time_point deadline) const;
  // Those so far. The last one stays, to begin the next lot.
  std::vector<Reading> take_readings();

 private:
  void watch();

  Sensor sensor_;
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  std::vector<Reading> readings_;
  bool is_ending_ = false;
  std::thread thread_;  // Last, since it uses the rest.
};

}  // namespace yoke::energy
