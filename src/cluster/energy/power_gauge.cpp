#include "cluster/energy/power_gauge.h"

#include <utility>

namespace yoke::energy {

PowerGauge::PowerGauge(std::string gpu)
    : gpu_(std::move(gpu)), sensors_(find_sensors(gpu_).found), joules_(sensors_.size()) {}

void PowerGauge::fill_in(Gauges& gauges) {
  if (reading_.valid() && reading_.wait_for(Seconds(0)) == std::future_status::ready) latest_ = reading_.get();
  if (!reading_.valid() && (!sensors_.empty() || !gpu_.empty()) && seconds_since(read_at_) >= 1) {
    reading_ = std::async(std::launch::async, [this] { return read(); });
  }
  gauges.power = latest_.power, gauges.device_memory_bytes = latest_.device_memory_bytes;
}

Gauges PowerGauge::read() {
  const double seconds = seconds_since(std::exchange(read_at_, Clock::now()));
  Gauges gauges{.device_memory_bytes = gpu_.empty() ? 0 : used_gpu_memory(gpu_)};
  for (size_t i = 0; i < sensors_.size(); ++i) {
    const Sensor& sensor = sensors_[i];
    const std::optional<double> now = sensor.read(), before = std::exchange(joules_[i], now);
    if (now && before)
      gauges.power.push_back({sensor.id, sensor.covers, sensor.is_whole_machine, (*now - *before) / seconds});
  }
  return gauges;
}

}  // namespace yoke::energy
