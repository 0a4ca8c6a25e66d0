#pragma once

#include <future>

#include "cluster/energy/sensor.h"
#include "cluster/gauges.h"

namespace yoke::energy {

// The recent power of each sensor, and the memory of a GPU. They are read about once a second, on another thread,
// so that a slow sensor cannot delay a heartbeat.
class PowerGauge {
 public:
  // As for find_sensors().
  explicit PowerGauge(std::string gpu);

  void fill_in(Gauges& gauges);

 private:
  Gauges read();

  std::string gpu_;
  std::vector<Sensor> sensors_;
  std::vector<std::optional<double>> joules_;  // Of each, at the last reading.
  Clock::time_point read_at_;
  Gauges latest_;
  std::future<Gauges> reading_;  // Last, since its end waits for read().
};

}  // namespace yoke::energy
