// The energy sensors of this machine.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"

namespace yoke::energy {

// The joules since some start, or nothing if the sensor could not be read this time.
using Reader = std::function<std::optional<double>()>;

struct Sensor {
  std::string id;  // Unique on this machine.
  std::string name, covers;
  Reader read;
  bool is_whole_machine = false;
  Seconds period{0.05};  // Between readings.
};

// Apart from those for a whole machine, no two cover the same part.
struct Sensors {
  std::vector<Sensor> found;
  std::vector<std::string> notes;  // Why some sensor is not among them.
};

// Those of the machine, and that of the GPU with this UUID unless it is empty.
Sensors find_sensors(const std::string& gpu);

// Each adds what it finds, and returns whether that was anything. `sysfs` is normally /sys.
bool add_powercap(Sensors& sensors, const std::filesystem::path& sysfs);
bool add_hwmon(Sensors& sensors, const std::filesystem::path& sysfs, bool wants_processors);
// An energyN_input, powerN_input or powerN_average that the user says covers the whole machine.
bool add_named_meter(Sensors& sensors, const std::filesystem::path& file);
bool add_powermetrics(Sensors& sensors, const std::filesystem::path& program, bool is_root);
bool add_nvml(Sensors& sensors, const std::string& gpu);

// The bytes in use on that GPU, or 0 if NVML does not say.
uint64_t used_gpu_memory(const std::string& gpu);

}  // namespace yoke::energy
