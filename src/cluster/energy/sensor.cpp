#include "cluster/energy/sensor.h"

#include <unistd.h>

#include <cstdlib>

namespace yoke::energy {
namespace {

std::filesystem::path path_in(const char* variable, const char* otherwise) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

}  // namespace

Sensors find_sensors(const std::string& gpu) {
  Sensors sensors;
  if (!gpu.empty()) add_nvml(sensors, gpu);
  const std::filesystem::path named = path_in("YOKE_POWER_METER", "");
  if (!named.empty() && add_named_meter(sensors, named)) return sensors;
  const std::filesystem::path sysfs = path_in("YOKE_SYSFS", "/sys");
  const bool has_processors = add_powercap(sensors, sysfs);
  add_hwmon(sensors, sysfs, /*wants_processors=*/!has_processors);
  add_powermetrics(sensors, "/usr/bin/powermetrics", ::geteuid() == 0);
  return sensors;
}

}  // namespace yoke::energy
