#include "comm/path_trial.h"

#include <algorithm>
#include <array>
#include <limits>

namespace yoke {
namespace {

constexpr Seconds kPatience{4};
// Spinning gives the true latency of an idle machine, and sleeping comes closest on a busy one, so waits take turns.
constexpr Seconds kSpinTime{100e-6};

constexpr size_t kMostPings = 32, kFewestPings = 4;
constexpr Seconds kPingTime{0.02};
// Bursts double until they take this long, which also exhausts any allowance of a rate limiter.
constexpr Seconds kBurstTime{0.01};
constexpr size_t kSmallestBurst = size_t{64} << 10, kBursts = 3;
constexpr size_t kPingBytes = 8, kLastBytes = 1;  // The length of a message says what it is.

}  // namespace

PathTrial::PathTrial(Cable& cable, const std::string& worker, uint64_t tag, std::span<std::byte> buffer)
    : cable_(cable), endpoint_(cable.connect(worker)), tag_(tag), buffer_(buffer) {
  if (cable_.fault(endpoint_) == nullptr) start(0, 0);
}

PathTrial::~PathTrial() {
  for (const Cable::Transfer transfer : transfers_) cable_.abandon(transfer);
}

bool PathTrial::is_settled() {
  std::erase_if(transfers_, [&](Cable::Transfer transfer) {
    const std::optional<Cable::Outcome> outcome = Cable::poll(transfer);
    if (outcome && outcome->error != nullptr) failure_ = outcome->error;
    if (outcome && transfer.is_receive) received_ = outcome->bytes;
    return outcome.has_value();
  });
  if (const char* fault = cable_.fault(endpoint_)) failure_ = fault;
  if (failure_.empty() && !transfers_.empty() && Clock::now() - last_activity_ > kPatience) failure_ = "no answer";
  return transfers_.empty() || !failure_.empty();
}

Finding PathTrial::measure(bool wants_rate) {
  double round_trip = std::numeric_limits<double>::max();
  const Clock::time_point first_ping = Clock::now();
  for (size_t i = 0; i < kFewestPings || (i < kMostPings && Clock::now() - first_ping < kPingTime); ++i) {
    round_trip = std::min(round_trip, exchange(kPingBytes, 0));
  }

  if (!wants_rate) exchange(kSmallestBurst, 0);
  const double rate = wants_rate ? measure_rate(round_trip) : 0;
  exchange(kLastBytes, std::nullopt);
  if (!failure_.empty()) return {.failure = failure_};
  return {round_trip / 2, rate};
}

double PathTrial::measure_rate(double round_trip) {
  size_t bytes = kSmallestBurst;
  std::vector<double> times;
  while (times.size() < kBursts) {
    const double time = exchange(bytes, 0);
    if (!failure_.empty()) return 0;
    times.push_back(std::max(time - round_trip, time / 2));
    if (time - round_trip > kBurstTime.count() || bytes == kLargestBurst) continue;
    bytes *= 2;
    times.clear();
  }
  std::ranges::sort(times);
  return static_cast<double>(bytes) / times[kBursts / 2];
}

Finding PathTrial::echo() {
  exchange(std::nullopt, buffer_.size());
  while (failure_.empty() && received_ != kLastBytes) exchange(0, buffer_.size());
  return {.failure = failure_};
}

void PathTrial::start(std::optional<size_t> send_bytes, std::optional<size_t> receive_bytes) {
  note_activity();
  if (receive_bytes) transfers_.push_back(cable_.receive(tag_, ~uint64_t{0}, buffer_.first(*receive_bytes)));
  if (send_bytes) transfers_.push_back(cable_.send(endpoint_, tag_, buffer_.first(*send_bytes)));
}

double PathTrial::exchange(std::optional<size_t> send_bytes, std::optional<size_t> receive_bytes) {
  if (!failure_.empty()) return 0;
  const Seconds spin_time = exchanges_++ % 2 == 0 ? kSpinTime : Seconds(0);
  const Clock::time_point started = Clock::now();
  start(send_bytes, receive_bytes);
  while (!is_settled()) {
    if (cable_.progress()) {
      note_activity();
    } else if (Clock::now() - last_activity_ >= spin_time) {
      Cable::sleep(std::array{&cable_}, kLongestSleep);
    }
  }
  return seconds_since(started);
}

}  // namespace yoke
