// Sensors are played by files in the formats that Linux and powermetrics use.
#include <gmock/gmock.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>

#include "cluster/energy/meter.h"
#include "cluster/energy/usage.h"
#include "unit/scratch_folder.h"

namespace yoke::energy {
namespace {

using namespace std::chrono_literals;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Optional;

auto is_about(double value) { return Optional(DoubleNear(value, 1e-9)); }

class EnergySensors : public testing::Test {
 protected:
  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << '\n';
  }
  void write_zone(const std::string& zone, const std::string& name, const std::string& microjoules = "5") const {
    write("class/powercap/" + zone + "/name", name);
    write("class/powercap/" + zone + "/energy_uj", microjoules);
    write("class/powercap/" + zone + "/max_energy_range_uj", "262143328850");
  }
  std::vector<std::string> names() const {
    std::vector<std::string> all(sensors.found.size());
    std::ranges::transform(sensors.found, all.begin(), &Sensor::name);
    return all;
  }

  const ScratchFolder scratch;
  const std::filesystem::path root = scratch.path;
  Sensors sensors;
};

TEST_F(EnergySensors, PowercapCountsPackagesAndMemoryButNothingTwice) {
  write("class/powercap/intel-rapl/enabled", "1");
  write_zone("intel-rapl:0", "package-0");
  write_zone("intel-rapl:0:0", "core");
  write_zone("intel-rapl:0:1", "dram");
  write_zone("intel-rapl:1", "package-1");
  write_zone("intel-rapl:2", "psys");
  write_zone("intel-rapl-mmio:0", "package-0");
  EXPECT_TRUE(add_powercap(sensors, root));
  EXPECT_THAT(names(), ElementsAre("powercap intel-rapl:0 (package-0)", "powercap intel-rapl:0:1 (dram)",
                                   "powercap intel-rapl:1 (package-1)"));
}

TEST_F(EnergySensors, APowercapCounterWrapsAndSurvivesABadReading) {
  write_zone("intel-rapl:0", "package-0", "262142328850");
  ASSERT_TRUE(add_powercap(sensors, root));
  const Reader& read = sensors.found[0].read;
  EXPECT_THAT(read(), is_about(0));
  write_zone("intel-rapl:0", "package-0", "");
  EXPECT_EQ(read(), std::nullopt);
  write_zone("intel-rapl:0", "package-0", "2500000");
  EXPECT_THAT(read(), is_about(3.5));
  write_zone("intel-rapl:0", "package-0", "4500000");
  EXPECT_THAT(read(), is_about(5.5));
}

TEST_F(EnergySensors, AnUnreadableCounterIsNamed) {
  write_zone("intel-rapl:0", "package-0", "none");
  EXPECT_FALSE(add_powercap(sensors, root));
  EXPECT_THAT(sensors.notes, ElementsAre(HasSubstr("intel-rapl:0/energy_uj does not hold a number")));
}

TEST_F(EnergySensors, HwmonCountsSocketsAndNotTheirCoresOrAReset) {
  write("class/hwmon/hwmon2/name", "amd_energy");
  write("class/hwmon/hwmon2/energy1_label", "Ecore000");
  write("class/hwmon/hwmon2/energy1_input", "1");
  write("class/hwmon/hwmon2/energy2_label", "Esocket0");
  write("class/hwmon/hwmon2/energy2_input", "9000000");
  EXPECT_FALSE(add_hwmon(sensors, root, /*wants_processors=*/false));
  ASSERT_TRUE(add_hwmon(sensors, root, /*wants_processors=*/true));
  ASSERT_THAT(names(), ElementsAre("hwmon amd_energy (Esocket0)"));
  for (const auto& [counter, joules] : {std::pair("9000000", 0), {"11000000", 2}, {"0", 2}, {"1000000", 3}}) {
    write("class/hwmon/hwmon2/energy2_input", counter);
    EXPECT_THAT(sensors.found[0].read(), is_about(joules));
  }
}

TEST_F(EnergySensors, AnAcpiMeterCoversTheMachineAndIsIntegrated) {
  write("class/hwmon/hwmon0/device/name", "power_meter");
  write("class/hwmon/hwmon0/device/power1_average", "300000000");
  write("class/hwmon/hwmon0/device/power1_average_interval", "1000");
  ASSERT_TRUE(add_hwmon(sensors, root, /*wants_processors=*/false));
  ASSERT_THAT(names(), ElementsAre("hwmon power_meter (power1)"));
  EXPECT_TRUE(sensors.found[0].is_whole_machine);
  const Clock::time_point start = Clock::now();
  sensors.found[0].read();
  write("class/hwmon/hwmon0/device/power1_average", "100000000");
  std::this_thread::sleep_for(50ms);
  const double joules = sensors.found[0].read().value_or(0);
  EXPECT_GE(joules, 200 * 0.05);
  EXPECT_LE(joules, 200 * seconds_since(start));
}

TEST_F(EnergySensors, AnUnknownChipCountsOnlyWhenItIsNamed) {
  write("class/hwmon/hwmon1/name", "ina226");
  write("class/hwmon/hwmon1/power1_input", "12000000");
  EXPECT_FALSE(add_hwmon(sensors, root, /*wants_processors=*/true));
  EXPECT_FALSE(add_named_meter(sensors, root / "class/hwmon/hwmon1/name"));
  EXPECT_THAT(sensors.notes, ElementsAre(HasSubstr("what ina226 measures"), HasSubstr("expected the path of")));
  EXPECT_TRUE(add_named_meter(sensors, root / "class/hwmon/hwmon1/power1_input"));
}

TEST_F(EnergySensors, PowermetricsNeedsRootAndAddsUpItsSamples) {
  EXPECT_FALSE(add_powermetrics(sensors, root / "powermetrics", /*is_root=*/false));
  EXPECT_THAT(sensors.notes, IsEmpty());
  write("powermetrics", R"(#!/bin/sh
sample() {
  printf '\n*** Sampled system activity (Thu Oct 15 10:00:00 2026 +0000) (%sms elapsed) ***\n\n' $1
  printf '**** Processor usage ****\n\nCPU Power: 4244 mW\nGPU Power: 1513 mW\nANE Power: 0 mW\n'
  printf 'Combined Power (CPU + GPU + ANE): %s' $2
  sleep 0.05
  printf '00 mW\n\n**** GPU usage ****\n\nGPU Power: 1513 mW\n'
}
echo 'Machine model: Mac15,14'
sample 125.00 80
sample 200.50 1000)");
  std::filesystem::permissions(root / "powermetrics", std::filesystem::perms::owner_all);
  EXPECT_FALSE(add_powermetrics(sensors, root / "powermetrics", /*is_root=*/false));
  EXPECT_THAT(sensors.notes, ElementsAre(HasSubstr("needs root")));
  ASSERT_TRUE(add_powermetrics(sensors, root / "powermetrics", /*is_root=*/true));
  const Reader& read = sensors.found[0].read;
  for (const auto start = Clock::now(); read() < 2 && seconds_since(start) < 60;) std::this_thread::sleep_for(5ms);
  EXPECT_THAT(read(), is_about(8 * 0.125 + 100 * 0.2005));
}

TEST_F(EnergySensors, AnUnknownGpuIsNamed) {
  EXPECT_FALSE(add_nvml(sensors, "GPU-00000000-0000-0000-0000-000000000000"));
  EXPECT_THAT(sensors.notes, ElementsAre(HasSubstr("GPU-00000000")));
}

TEST(EnergyMeter, NotesOnlyTheMovesOfASlowCounter) {
  std::atomic<double> counter = 7;
  std::atomic<int> looks = 0;
  Meter meter({.read =
                   [&] {
                     const double joules = counter;
                     ++looks;
                     return joules;
                   },
               .period = 1ms});
  const Clock::time_point start = Clock::now();
  while (looks < 3) std::this_thread::sleep_for(1ms);
  EXPECT_FALSE(meter.await_reading(start, Clock::now()));
  counter = 9;
  ASSERT_TRUE(meter.await_reading(start, start + 60s));
  EXPECT_THAT(meter.take_readings(), ElementsAre(testing::Field(&Meter::Reading::joules, 9)));
  EXPECT_EQ(meter.take_readings().size(), 1);
}

// Readings every eighth of a second for 4 s: `watts` during the second that begins at `busy_from`, and else 10.
EnergyTrack track(std::string id, double watts, double busy_from, bool is_whole_machine = false) {
  EnergyTrack made{.id = std::move(id), .is_whole_machine = is_whole_machine};
  for (int i = 0; i <= 32; ++i) {
    made.moments.push_back(i / 8.0);
    made.joules.push_back(10 * i / 8.0 + (watts - 10) * std::clamp(i / 8.0 - busy_from, 0.0, 1.0));
  }
  return made;
}

Report rank_with(std::vector<EnergyTrack> tracks) { return {.account = {.energy = std::move(tracks)}}; }

TEST(EnergyUsage, ASharedSensorCountsOnceAndThePeakIsOfTheSum) {
  const std::vector ranks = {rank_with({track("package", 10, 0), track("gpu 0", 300, 1)}),
                             rank_with({track("package", 10, 0), track("gpu 1", 200, 2)})};
  const Tracks tracks = tracks_to_count(ranks);
  EXPECT_THAT(joules_between(tracks, 1, 3), is_about(20 + 310 + 210));
  EXPECT_THAT(joules_between(tracks, 1.01, 1.51), is_about(160));
  EXPECT_THAT(peak_watts_between(tracks, 0, 4), is_about(320));
  EXPECT_THAT(peak_watts_between(tracks, 2, 2.3), is_about(220));
}

TEST(EnergyUsage, AMeterOfTheWholeMachineReplacesItsParts) {
  const std::vector ranks = {rank_with({track("gpu", 300, 1), track("wall", 500, 1, true)}),
                             rank_with({track("other machine", 100, 1)})};
  EXPECT_THAT(joules_between(tracks_to_count(ranks), 1, 2), is_about(600));
}

TEST(EnergyUsage, WhatWasNotMeasuredIsNotGiven) {
  std::vector ranks = {rank_with({track("gpu", 300, 1)})};
  EXPECT_EQ(joules_between(tracks_to_count(ranks), 1.01, 1.2), std::nullopt);
  EXPECT_EQ(joules_between(tracks_to_count(ranks), 3, 4.1), std::nullopt);
  ranks.emplace_back();
  EXPECT_EQ(peak_watts_between(tracks_to_count(ranks), 0, 4), std::nullopt);
}

}  // namespace
}  // namespace yoke::energy
