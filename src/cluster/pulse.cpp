#include "cluster/pulse.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <tuple>
#include <vector>

namespace yoke {
namespace {

using PulseState = Pulse::State;
using Task = Vitals::Task;

// A longer gap between two sights means that the whole process was suspended.
constexpr double kLongestGapS = 0.75;
// Threads that only wake now and then use less. A thread that is starved by other programs gets more at a time.
constexpr double kLeastCpuShare = 0.01;
constexpr double kLeastBlockedS = 0.5;
// A disk that spins up or a network file system can keep a load waiting for so long.
constexpr double kDiskPatienceS = 55;

bool shows_life(const Vitals::Sight& now, const Vitals::Sight& before, double elapsed_s) {
  if (now.task == Task::joining || (now.task == Task::none && !now.has_mail)) return true;
  if (now.task == Task::step && now.threads == 0 && !now.group.is_waiting) return true;
  return now.group.polls != before.group.polls || now.disk_reads != before.disk_reads ||
         now.cpu_s - before.cpu_s > kLeastCpuShare * elapsed_s;
}

Standstill blame_workers(std::span<const Pulse* const> pulses) {
  uint64_t fewest = std::numeric_limits<uint64_t>::max();
  for (const Pulse* pulse : pulses)
    fewest = pulse->state == PulseState::working ? std::min(fewest, pulse->orders) : fewest;
  std::vector<size_t> ranks;
  for (size_t rank = 0; rank < pulses.size(); ++rank) {
    if (pulses[rank]->state == PulseState::working && pulses[rank]->orders == fewest) ranks.push_back(rank);
  }
  const std::string what =
      fmt::format("not ended a step in {:.0f} s, which is far longer than it should take", pulses[ranks[0]]->seconds);
  if (ranks.size() == 1) return {FaultKind::stall, ranks[0], "it has " + what};
  return {FaultKind::stall, std::nullopt,
          fmt::format("ranks {} have {}; a device, or its own link between them, is stuck", fmt::join(ranks, " and "),
                      what)};
}

// Most ranks wait for one that is itself held up. A cable without a carrier tells most, and then the oldest Step.
Standstill blame_link(std::span<const Pulse* const> pulses, Seconds deadline) {
  const auto remoteness = [](const Pulse* pulse) {
    return std::tuple(pulse->state != PulseState::waiting, !pulse->wait.is_unplugged, pulse->orders, -pulse->seconds);
  };
  const auto found = std::ranges::min_element(pulses, {}, remoteness);
  const GroupActivity::Wait& wait = (*found)->wait;
  const std::string silence = fmt::format("rank {} has heard nothing from rank {} for {:g} s", found - pulses.begin(),
                                          wait.peer, deadline.count());
  return {FaultKind::link, std::nullopt,
          wait.is_unplugged ? fmt::format("{}: the cable at {} is down", silence, wait.cable)
                            : fmt::format("{} over {}, though both are alive", silence, wait.cable)};
}

}  // namespace

Pulse Vitals::take(const Sight& sight, Seconds elapsed) {
  const double elapsed_s = std::min(elapsed.count(), kLongestGapS);
  if (sight.task != previous_.task || sight.messages != previous_.messages || sight.orders != previous_.orders ||
      sight.group.moves != previous_.group.moves) {
    still_s_ = lifeless_s_ = spent_s_ = 0;
  } else {
    still_s_ += elapsed_s;
    lifeless_s_ = shows_life(sight, previous_, elapsed_s) ? 0 : lifeless_s_ + elapsed_s;
    // Processor time does not grow when other programs load the machine.
    const double cpu_s = sight.cpu_s - previous_.cpu_s;
    if (!sight.group.is_waiting)
      spent_s_ += sight.threads == 0 ? elapsed_s : cpu_s / static_cast<double>(sight.threads);
  }
  previous_ = sight;

  if (lifeless_s_ >= kLeastBlockedS) {
    const bool may_read = sight.task == Task::loading && !sight.group.is_waiting;
    return {PulseState::blocked, lifeless_s_, may_read ? kDiskPatienceS : 0, sight.orders};
  }
  if (sight.group.is_waiting) return {PulseState::waiting, still_s_, 0, sight.orders, sight.group.wait};
  if (sight.task == Task::none) return {PulseState::idle, still_s_, 0, sight.orders};
  return {PulseState::working, spent_s_,
          sight.task == Task::step ? sight.allowance_s : std::numeric_limits<double>::infinity(), sight.orders};
}

std::optional<Standstill> find_standstill(std::span<const Pulse* const> pulses, Seconds deadline) {
  for (size_t rank = 0; rank < pulses.size(); ++rank) {
    const Pulse* pulse = pulses[rank];
    if (pulse == nullptr || pulse->state != PulseState::blocked || !pulse->exceeds(deadline)) continue;
    return {{FaultKind::stall, rank, fmt::format("its compute thread has not run for {:.0f} s", pulse->seconds)}};
  }
  const auto stands_still = [&](const Pulse* pulse) { return pulse != nullptr && pulse->exceeds(deadline); };
  const auto some_are = [&](PulseState state) { return std::ranges::count(pulses, state, &Pulse::state) != 0; };
  if (!std::ranges::all_of(pulses, stands_still)) return std::nullopt;
  if (some_are(PulseState::working)) return blame_workers(pulses);
  if (some_are(PulseState::waiting)) return blame_link(pulses, deadline);
  return std::nullopt;
}

}  // namespace yoke
