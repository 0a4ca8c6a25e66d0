#pragma once

#include "cluster/energy/sensor.h"
#include "cluster/gauges.h"

namespace yoke::energy {

// The recent power of each sensor, and the memory of a GPU. It has no thread, and reads them only about once a second.
class PowerGauge {
 public:
  // As for find_sensors().
  explicit PowerGauge(std::string gpu);

  void fill_in(Gauges& gauges);

 private:
  void read();

  std::string gpu_;
  std::vector<Sensor> sensors_;
  std::vector<std::optional<double>> joules_;  // Of each, at the last reading.
  Clock::time_point read_at_;
  Gauges latest_;
};

}  // namespace yoke::energy
