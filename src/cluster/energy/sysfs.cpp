// Linux's sensors: the powercap zones of RAPL, and hwmon. Values are in microjoules and microwatts.
#include <fcntl.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <set>
#include <utility>

#include "base/file.h"
#include "cluster/energy/sensor.h"

namespace yoke::energy {
namespace {

using Path = std::filesystem::path;

constexpr double kMicro = 1e-6;

// Empty if it cannot be read.
std::string first_line(const Path& file) {
  const Descriptor descriptor(::open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  std::array<char, 256> buffer{};
  const std::string_view text(buffer.data(),
                              std::max<ssize_t>(::read(descriptor.number(), buffer.data(), buffer.size()), 0));
  return std::string(text.substr(0, text.find('\n')));
}

std::optional<uint64_t> number_in(const Path& file) {
  const std::string text = first_line(file);
  uint64_t number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) return std::nullopt;
  return number;
}

std::set<Path> entries_of(const Path& folder) {
  std::error_code ignored;
  return {std::filesystem::directory_iterator(folder, ignored), {}};
}

// The counter wraps at `range`. Where that is unknown, and so 0, a fall loses the energy of one period.
Reader read_counter(const Path& file, uint64_t range) {
  return [=, last = std::optional<uint64_t>(), total = uint64_t{0}]() mutable -> std::optional<double> {
    const std::optional<uint64_t> now = number_in(file);
    if (!now) return std::nullopt;
    const uint64_t before = std::exchange(last, now).value_or(*now);
    if (*now >= before) {
      total += *now - before;
    } else if (range >= before) {
      total += range - before + *now;
    }
    return static_cast<double>(total) * kMicro;
  };
}

// Integrates by the trapezoid rule.
Reader read_power(const Path& file) {
  return [=, last = std::optional<double>(), then = Clock::now(), total = 0.0]() mutable -> std::optional<double> {
    const std::optional<uint64_t> microwatts = number_in(file);
    if (!microwatts) return std::nullopt;
    const double watts = static_cast<double>(*microwatts) * kMicro;
    const Clock::time_point now = Clock::now();
    if (last) total += (watts + *last) / 2 * Seconds(now - then).count();
    last = watts, then = now;
    return total;
  };
}

bool add_if_readable(Sensors& sensors, const Path& file, Sensor sensor) {
  if (!number_in(file)) {
    const bool is_forbidden = ::access(file.c_str(), R_OK) != 0 && errno == EACCES;
    sensors.notes.push_back(fmt::format(
        "{} {}", file.string(),
        is_forbidden ? "is not readable by this user; run as root, or allow reading it" : "does not hold a number"));
    return false;
  }
  sensor.id = file.string();
  sensors.found.push_back(std::move(sensor));
  return true;
}

bool is_hwmon_reading(const std::string& name) {
  return (name.starts_with("energy") && name.ends_with("_input")) ||
         (name.starts_with("power") && (name.ends_with("_input") || name.ends_with("_average")));
}

Reader read_hwmon(const Path& file) {
  return file.filename().string().starts_with("energy") ? read_counter(file, 0) : read_power(file);
}

enum class Scope : uint8_t { unknown, processor, machine };

// hwmon does not say what a channel measures or which ones overlap, so only well-known ones are counted.
Scope scope_of(std::string_view chip, std::string_view label) {
  if (chip == "amd_energy" && label.starts_with("Esocket")) return Scope::processor;
  if (chip == "power_meter" && label.starts_with("Grace Power Socket")) return Scope::processor;
  if (chip == "power_meter" && label.find("Socket") == std::string_view::npos) return Scope::machine;
  return Scope::unknown;
}

}  // namespace

bool add_powercap(Sensors& sensors, const Path& sysfs) {
  bool has_found = false;
  for (const Path& zone : entries_of(sysfs / "class/powercap")) {
    // AMD's zones have Intel's name too. Those of intel-rapl-mmio repeat them.
    const std::string folder = zone.filename().string(), name = first_line(zone / "name");
    if (!folder.starts_with("intel-rapl:")) continue;
    // The zones core and uncore are inside a package, and psys overlaps it. The memory is apart.
    const bool is_package = name.starts_with("package-");
    if (!is_package && name != "dram") continue;
    const Path counter = zone / "energy_uj";
    has_found |= add_if_readable(sensors, counter,
                                 {.name = fmt::format("powercap {} ({})", folder, name),
                                  .covers = is_package ? "a processor package" : "a processor's memory",
                                  .read = read_counter(counter, number_in(zone / "max_energy_range_uj").value_or(0))});
  }
  return has_found;
}

bool add_hwmon(Sensors& sensors, const Path& sysfs, bool wants_processors) {
  bool has_found = false, has_machine = false;
  std::set<std::string> unknown;
  for (const Path& device : entries_of(sysfs / "class/hwmon")) {
    // Older drivers, ACPI's among them, keep their files one level down.
    for (const Path& folder : {device, device / "device"}) {
      std::string chip = first_line(device / "name");
      if (chip.empty()) chip = first_line(folder / "name");
      std::set<std::string> channels;
      for (const Path& file : entries_of(folder)) {
        const std::string name = file.filename().string(), channel = name.substr(0, name.find('_'));
        if (!is_hwmon_reading(name) || !channels.insert(channel).second) continue;
        const std::string label = first_line(folder / (channel + (chip == "power_meter" ? "_oem_info" : "_label")));
        const Scope scope = scope_of(chip, label);
        const bool is_machine = scope == Scope::machine;
        if (scope == Scope::unknown) unknown.insert(chip);
        if (is_machine ? has_machine : scope == Scope::unknown || !wants_processors) continue;
        const bool is_added = add_if_readable(sensors, file,
                                              {.name = fmt::format("hwmon {} ({})", chip, is_machine ? channel : label),
                                               .covers = is_machine ? "the whole machine" : "a processor package",
                                               .read = read_hwmon(file),
                                               .is_whole_machine = is_machine});
        has_found |= is_added;
        has_machine |= is_added && is_machine;
      }
    }
  }
  if (!has_found && wants_processors && !unknown.empty()) {
    sensors.notes.push_back(
        fmt::format("hwmon does not say what {} measures; if a channel covers the machine, put its file in "
                    "YOKE_POWER_METER",
                    fmt::join(unknown, " or ")));
  }
  return has_found;
}

bool add_named_meter(Sensors& sensors, const Path& file) {
  if (!is_hwmon_reading(file.filename().string())) {
    sensors.notes.push_back(
        fmt::format("YOKE_POWER_METER is '{}'; expected the path of an energyN_input, powerN_input or powerN_average",
                    file.string()));
    return false;
  }
  return add_if_readable(sensors, file,
                         {.name = "hwmon " + file.string(),
                          .covers = "the whole machine, as YOKE_POWER_METER says",
                          .read = read_hwmon(file),
                          .is_whole_machine = true});
}

}  // namespace yoke::energy
