#include "cluster/group_timing.h"

#include <algorithm>
#include <cstring>
#include <thread>
#include "base/numbers.h"

namespace yoke {
namespace {

constexpr double kSecondsForASize = 0.1, kSlowSumSeconds = 0.5;
constexpr size_t kMostRepeats = 200;

// The mean over the ranks, with the same bits on each, so that all decide alike what to do next.
double agree_on(Group& group, double seconds) {
  auto total = static_cast<float>(seconds);
  group.all_sum({0, group.size()}, {&total, 1}, SumPrecision::exact);
  return total / static_cast<double>(group.size());
}

double time_one_sum(Group& group, std::vector<float>& values) {
  std::ranges::fill(values, static_cast<float>(group.rank() + 1));
  line_up(group);
  const Clock::time_point start = Clock::now();
  group.all_sum({0, group.size()}, values, SumPrecision::exact);
  const double seconds = seconds_since(start);
  const size_t expected = group.size() * (group.size() + 1) / 2;
  if (std::ranges::count(values, static_cast<float>(expected)) != std::ssize(values)) {
    fail("an all-sum of {} bytes gave wrong values; suspect the links or the memory", values.size() * sizeof(float));
  }
  return seconds;
}

// The timing rank announces a size and sends so many bytes, and the other acknowledges them.
class Rally {
 public:
  Rally(Group& group, size_t peer) : group_(group), peer_(peer) {}

  PairSpeed lead() {
    constexpr double kLongEnoughSeconds = 0.05;
    constexpr size_t kLongest = 32 << 20;
    std::vector<double> times;
    const Clock::time_point start = Clock::now();
    while (times.size() < 5 || (times.size() < kMostRepeats && seconds_since(start) < kLongEnoughSeconds)) {
      times.push_back(round_trip(0));
    }
    PairSpeed speed{median(times) / 2};
    for (size_t bytes = 256 << 10; bytes <= kLongest; bytes *= 2) {
      const double seconds = std::min(round_trip(bytes), round_trip(bytes));
      speed.bytes_per_s = static_cast<double>(bytes) / seconds;
      if (seconds > kLongEnoughSeconds) break;
    }
    send(std::span(&kFinished, 1));
    return speed;
  }

  void follow() {
    for (uint64_t bytes = 0; receive(std::span(&bytes, 1)), bytes != kFinished;) {
      load_.resize(bytes);
      if (bytes != 0) receive(std::span(load_));
      send(std::span(&bytes, 1));
    }
  }

 private:
  static constexpr uint64_t kFinished = UINT64_MAX;

  double round_trip(uint64_t bytes) {
    load_.resize(bytes);
    const Clock::time_point start = Clock::now();
    send(std::span(&bytes, 1));
    if (bytes != 0) send(std::span(load_));
    receive(std::span(&bytes, 1));
    return seconds_since(start);
  }

  void send(auto values) { group_.wait(group_.start_send(peer_, Lane::activations, std::as_bytes(values))); }
  void receive(auto values) {
    group_.wait(group_.start_receive(peer_, Lane::activations, std::as_writable_bytes(values)));
  }

  Group& group_;
  size_t peer_;
  std::vector<std::byte> load_;
};

// Both ranks do the same, and tell each other their times, so that they decide alike what to do next.
class Swap {
 public:
  Swap(Group& group, size_t peer) : group_(group), peer_(peer) {}

  ExchangeSpeed measure() {
    constexpr double kLongEnoughSeconds = 0.012;
    constexpr size_t kShortest = 128 << 10, kLongest = 16 << 20;
    std::vector<double> times;
    for (double total = 0; times.size() < 5 || (times.size() < kMostRepeats && total < kLongEnoughSeconds);) {
      total += times.emplace_back(time(sizeof(double)));
    }
    ExchangeSpeed speed{median(times), time_between_work()};

    // The first of each size grows the buffers, opens TCP's window and uses up any burst.
    size_t bytes = kShortest;
    double seconds = 0;
    for (time(bytes); (seconds = time(bytes)) < kLongEnoughSeconds / 2 && bytes < kLongest;) time(bytes *= 2);
    seconds = std::min(seconds, time(bytes));
    speed.bytes_per_s = static_cast<double>(bytes) / std::max(seconds - speed.small_s, seconds / 2);

    // A burst shows as the time that a rest saves. Where it would save little, it is lost in the noise.
    constexpr double kLongestRestSeconds = 0.05, kLeastGainSeconds = 200e-6;
    const double steady_s = speed.small_s + 2 * kShortest / speed.bytes_per_s;
    if (steady_s > kLongestRestSeconds) return speed;
    std::this_thread::sleep_for(Seconds(steady_s));
    const double gain_s = steady_s - time(2 * kShortest);
    if (gain_s > std::max(kLeastGainSeconds, steady_s / 5)) speed.burst_bytes = gain_s * speed.bytes_per_s;
    return speed;
  }

 private:
  // Work leaves the processor's caches cold for the transport, and either rank may be held up in it.
  double time_between_work() {
    constexpr double kWorkSeconds = 300e-6, kLongEnoughSeconds = 0.04;
    constexpr size_t kMemoryBytes = 16 << 20, kPieceBytes = 16 << 10;
    std::vector<char> memory(kMemoryBytes);
    double count = 0;
    size_t next = 0;
    exchange(1);
    const Clock::time_point start = Clock::now();
    do {
      for (const Clock::time_point begun = Clock::now(); seconds_since(begun) < kWorkSeconds; next += kPieceBytes) {
        std::memset(&memory[next % kMemoryBytes], 1, kPieceBytes);
      }
      outgoing_[0] = seconds_since(start) + memory[0] * 1e-9;  // Reading it keeps the writes from being left out.
      exchange(1);
      ++count;
    } while (outgoing_[0] + incoming_[0] < 2 * kLongEnoughSeconds || count < 2);
    return ((outgoing_[0] + incoming_[0]) / 2 - count * kWorkSeconds) / (count - 1);
  }

  double time(size_t bytes) {
    outgoing_.resize(bytes / sizeof(double)), incoming_.resize(outgoing_.size());
    exchange(1);
    const Clock::time_point start = Clock::now();
    exchange(outgoing_.size());
    outgoing_[0] = seconds_since(start);
    exchange(1);
    return (outgoing_[0] + incoming_[0]) / 2;
  }

  void exchange(size_t count) {
    const auto sending = group_.start_send(peer_, Lane::activations, std::as_bytes(std::span(outgoing_).first(count)));
    const std::span incoming = std::as_writable_bytes(std::span(incoming_).first(count));
    group_.wait(group_.start_receive(peer_, Lane::activations, incoming));
    group_.wait(sending);
  }

  Group& group_;
  size_t peer_;
  std::vector<double> outgoing_, incoming_;
};

}  // namespace

void line_up(Group& group) { agree_on(group, 0); }

std::vector<ExchangeSpeed> time_exchanges(Group& group) {
  std::vector<ExchangeSpeed> speeds(group.size());
  for (size_t round = 0; round < group.size(); ++round) {
    const size_t peer = (group.size() + round - group.rank()) % group.size();  // Whose peer is this rank.
    if (peer != group.rank()) speeds[peer] = Swap(group, peer).measure();
    line_up(group);
  }
  return speeds;
}

std::vector<PairSpeed> time_pairs(Group& group) {
  std::vector<PairSpeed> speeds;
  for (size_t low = 0; low < group.size(); ++low) {
    for (size_t high = low + 1; high < group.size(); ++high) {
      if (group.rank() == low) speeds.push_back(Rally(group, high).lead());
      if (group.rank() == high) Rally(group, low).follow();
      line_up(group);  // The others wait here, where they also relay.
    }
  }
  return speeds;
}

std::vector<double> time_all_sums(Group& group, std::span<const uint64_t> bytes) {
  std::vector<double> medians;
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (i != 0 && medians.back() > kSlowSumSeconds) break;
    std::vector<float> values(bytes[i] / sizeof(float));
    time_one_sum(group, values);  // Grows the buffers.
    std::vector<double> times;
    const Clock::time_point start = Clock::now();
    do {
      times.push_back(time_one_sum(group, values));
    } while (times.size() < kMostRepeats && agree_on(group, seconds_since(start)) < kSecondsForASize);
    medians.push_back(agree_on(group, median(times)));
  }
  return medians;
}

}  // namespace yoke
