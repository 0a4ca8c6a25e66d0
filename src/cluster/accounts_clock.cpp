#include "cluster/accounts_clock.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cluster/group_timing.h"

namespace yoke {
namespace {

constexpr size_t kRoundTrips = 8;

double seconds_of(Clock::time_point moment) { return Seconds(moment.time_since_epoch()).count(); }

void send(Group& group, size_t peer, double value) {
  group.wait(group.start_send(peer, Lane::activations, std::as_bytes(std::span(&value, 1))));
}

double receive(Group& group, size_t peer) {
  double value = 0;
  group.wait(group.start_receive(peer, Lane::activations, std::as_writable_bytes(std::span(&value, 1))));
  return value;
}

void tell_the_time(Group& group) {
  for (size_t peer = 1; peer < group.size(); ++peer) {
    for (size_t trip = 0; trip < kRoundTrips; ++trip) {
      receive(group, peer);
      send(group, peer, seconds_of(Clock::now()));
    }
  }
}

// Rank 0 read its clock between each question and its answer, which bounds the offset from both sides.
ClockOffset ask_the_time(Group& group) {
  double most = std::numeric_limits<double>::infinity(), least = -most;
  for (size_t trip = 0; trip < kRoundTrips; ++trip) {
    const double asked = seconds_of(Clock::now());
    send(group, 0, 0);
    const double told = receive(group, 0);
    least = std::max(least, told - seconds_of(Clock::now()));
    most = std::min(most, told - asked);
  }
  // Clocks count from their machine's start, so two that agree so closely are the same one.
  if (least <= 0 && most >= 0) return {Clock::now()};
  return {Clock::now(), (least + most) / 2, std::abs(most - least) / 2};
}

}  // namespace

ClockOffset compare_clocks(Group& group) {
  if (group.rank() == 0) tell_the_time(group);
  const ClockOffset offset = group.rank() == 0 ? ClockOffset{Clock::now()} : ask_the_time(group);
  line_up(group);  // Ranks relay only while they wait.
  return offset;
}

double on_common_clock(Clock::time_point moment, const ClockOffset& before, const ClockOffset& after) {
  const double part = after.when > before.when ? Seconds(moment - before.when) / (after.when - before.when) : 0;
  return seconds_of(moment) + std::lerp(before.ahead_s, after.ahead_s, std::clamp(part, 0.0, 1.0));
}

}  // namespace yoke
