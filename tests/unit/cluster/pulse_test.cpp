// What counts as a standstill and what does not, on a clock that the test turns.
#include "cluster/pulse.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <functional>

#include "cluster/step_times.h"

namespace yoke {
namespace {

using Sight = Vitals::Sight;
using Task = Vitals::Task;
using testing::HasSubstr;

constexpr double kTickS = 0.1;

// `change` is what happens to the rank in each tick.
Pulse after(double seconds, Sight sight, const std::function<void(Sight&)>& change = [](Sight&) {}) {
  Vitals vitals;
  Pulse pulse = vitals.take(sight, Seconds(0));
  for (int tick = 0; tick * kTickS < seconds; ++tick) {
    change(sight);
    pulse = vitals.take(sight, Seconds(kTickS));
  }
  return pulse;
}

Pulse computing(double seconds, double share_of_a_core, double allowance_s) {
  return after(seconds, {.task = Task::step, .allowance_s = allowance_s, .threads = 1},
               [=](Sight& sight) { sight.cpu_s += share_of_a_core * kTickS; });
}

Pulse waiting(double seconds, const GroupActivity::Wait& wait = {}) {
  return after(seconds, {.task = Task::step, .group = {.is_waiting = true, .wait = wait}, .threads = 1},
               [](Sight& sight) { ++sight.group.polls; });
}

std::string verdict(const std::vector<Pulse>& pulses) {
  std::vector<const Pulse*> all(pulses.size());
  std::ranges::transform(pulses, all.begin(), [](const Pulse& pulse) { return &pulse; });
  const std::optional<Standstill> found = find_standstill(all, kDefaultFaultDeadline);
  if (!found) return "none";
  return fmt::format("{} of {}: {}", name_of(found->kind), found->rank ? std::to_string(*found->rank) : "some",
                     found->message);
}

TEST(Pulse, SlowWorkIsNoStandstill) {
  EXPECT_EQ(verdict({after(600, {}), after(600, {})}), "none");
  EXPECT_EQ(verdict({computing(600, 1, 1000), waiting(600)}), "none");
  EXPECT_EQ(verdict({computing(120, 0.02, 0.1), waiting(120)}), "none");  // Other programs have the processor.
  EXPECT_EQ(verdict({after(50, {.task = Task::loading}), waiting(50)}), "none");
  EXPECT_EQ(verdict({after(600, {.task = Task::loading}, [](Sight& sight) { ++sight.disk_reads; })}), "none");
  EXPECT_EQ(verdict({after(30, {.task = Task::step, .allowance_s = 40})}), "none");  // The host sleeps, the GPU works.
  const Pulse receiving = after(60, {.task = Task::step, .group = {true}}, [](Sight& sight) { ++sight.group.moves; });
  EXPECT_EQ(verdict({receiving, waiting(60)}), "none");
  EXPECT_EQ(verdict({waiting(4), waiting(60)}), "none");
}

TEST(Pulse, ASuspendedProcessCountsLittleOfTheTime) {
  Vitals vitals;
  const Sight sight{.task = Task::step, .threads = 1};
  vitals.take(sight, Seconds(0));
  EXPECT_EQ(verdict({vitals.take(sight, Seconds(3600))}), "none");
}

TEST(Pulse, AThreadThatDoesNotRunIsNamedWhereverItIs) {
  for (const Sight& sight : {Sight{.task = Task::step, .allowance_s = 1000, .threads = 4}, Sight{.has_mail = true},
                             Sight{.task = Task::step, .group = {.is_waiting = true}}}) {
    EXPECT_EQ(verdict({computing(6, 1, 1000), after(4, sight)}), "none");
    EXPECT_EQ(verdict({computing(6, 1, 1000), after(6, sight)}), "stall of 1: its compute thread has not run for 6 s");
  }
  EXPECT_THAT(verdict({after(61, {.task = Task::loading})}), HasSubstr("stall of 0"));
}

TEST(Pulse, AStepThatNeverEndsIsFoundEvenIfItSpinsOrIsOnADevice) {
  EXPECT_THAT(verdict({waiting(7), computing(7, 1, 1)}), HasSubstr("stall of 1: it has not ended a step in 7 s"));
  const Pulse stuck = after(7, {.task = Task::step, .allowance_s = 1});
  EXPECT_THAT(verdict({stuck, after(7, {}), stuck}), HasSubstr("stall of some: ranks 0 and 2 have not ended"));
  EXPECT_EQ(verdict({stuck, computing(7, 1, 100)}), "none");
}

TEST(Pulse, RanksThatAllWaitNameTheCable) {
  EXPECT_EQ(verdict({waiting(7, {1, "lan"}), waiting(6, {2, "to2", true}), after(6, {})}),
            "link of some: rank 1 has heard nothing from rank 2 for 5 s: the cable at to2 is down");
  const Pulse known = waiting(7);
  EXPECT_FALSE(find_standstill(std::vector<const Pulse*>{&known, nullptr}, kDefaultFaultDeadline));
}

StepTimes::Size size_of(size_t tokens, uint32_t position) {
  return StepTimes::Size({.sequences = {{.position = position, .tokens = std::vector<TokenId>(tokens)}}});
}

TEST(StepTimes, AllowsTenTimesWhatEarlierStepsBound) {
  StepTimes times(4e9);
  EXPECT_GT(times.allowance_s(size_of(512, 0)), 512 * 4);
  times.record(size_of(1, 1000), 0.03);
  times.record(StepTimes::Size({}), 1e-6);
  EXPECT_NEAR(times.allowance_s(size_of(1, 1000)), 0.3, 0.01);
  EXPECT_NEAR(times.allowance_s(size_of(1, 100'000)), 30, 0.1);
  EXPECT_NEAR(times.allowance_s(size_of(512, 0)), 60 + 0.3 * 262, 2);
  times.record(size_of(512, 0), 2);
  EXPECT_NEAR(times.allowance_s(size_of(512, 0)), 20, 0.1);
}

}  // namespace
}  // namespace yoke
