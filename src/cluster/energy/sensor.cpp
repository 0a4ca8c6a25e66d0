#include "cluster/energy/sensor.h"

#include <unistd.h>
#include "base/environment.h"

namespace yoke::energy {
Sensors find_sensors(const std::string& gpu) {
  Sensors sensors;
  if (!gpu.empty()) add_nvml(sensors, gpu);
  const std::filesystem::path named = setting({"YOKE_POWER_METER"});
  if (!named.empty() && add_named_meter(sensors, named)) return sensors;
  std::filesystem::path sysfs = setting({"YOKE_SYSFS"});
  if (sysfs.empty()) sysfs = "/sys";
  const bool has_processors = add_powercap(sensors, sysfs);
  add_hwmon(sensors, sysfs, /*wants_processors=*/!has_processors);
  add_powermetrics(sensors, "/usr/bin/powermetrics", ::geteuid() == 0);
  return sensors;
}

}  // namespace yoke::energy
