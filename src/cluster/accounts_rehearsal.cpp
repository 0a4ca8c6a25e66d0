#include "cluster/accounts_rehearsal.h"

#include <algorithm>

#include "cluster/group_timing.h"

namespace yoke {
namespace {

using Kind = Exchange::Kind;
using Tallies = ExchangeLog::Tallies;

// Larger exchanges are scaled from this size, so that rehearsing adds little to a rank's peak memory.
constexpr uint64_t kMostBytes = 2 << 20;
// Enough to outlast what a shaped link lets through in a burst.
constexpr uint64_t kBytesForASize = 1 << 20, kMostSamples = 200;

constexpr size_t index_of(Kind kind) { return static_cast<size_t>(kind); }

std::vector<Tallies> gather_tallies(Group& group, const Tallies& own) {
  std::vector<Tallies> all(group.size(), own);
  std::vector<size_t> offsets(group.size() + 1);
  for (size_t i = 0; i < offsets.size(); ++i) offsets[i] = i * sizeof own;
  group.all_gather({0, group.size()}, std::as_writable_bytes(std::span(all)), offsets);
  return all;
}

// Exchanges of one size, which those who take part repeat equally often.
class Drill {
 public:
  Drill(Group& group, const ExchangeLog::Tally& tally)
      : group_(group),
        values_(divide_up(std::clamp<uint64_t>(tally.bytes / tally.count, 1, kMostBytes), sizeof(float))),
        samples_(std::clamp<uint64_t>(std::min(kBytesForASize / bytes().size(), tally.count), 1, kMostSamples)) {}

  // These give seconds for each byte.
  double time_collective(Kind kind, Range team) {
    std::vector<size_t> offsets(team.size() + 1);
    for (size_t i = 0; i < offsets.size(); ++i) offsets[i] = i * bytes().size() / team.size();
    return per_byte(median_seconds([&] {
      if (kind == Kind::gather) return group_.all_gather(team, bytes(), offsets);
      group_.all_sum(team, values_, kind == Kind::exact_sum ? SumPrecision::exact : SumPrecision::bf16_when_large);
    }));
  }

  double time_message(size_t sender, size_t receiver) {
    const auto pass = [&](size_t from, size_t to, std::span<std::byte> message) {
      group_.wait(group_.rank() == from ? group_.start_send(to, Lane::activations, message)
                                        : group_.start_receive(from, Lane::activations, message));
    };
    const auto round_trip = [&](std::span<std::byte> message) {
      return median_seconds([&] { pass(sender, receiver, message), pass(receiver, sender, message.first(1)); });
    };
    const double way_back = round_trip(bytes().first(1)) / 2;
    return per_byte(std::max(round_trip(bytes()) - way_back, way_back));
  }

 private:
  std::span<std::byte> bytes() { return std::as_writable_bytes(std::span(values_)); }
  double per_byte(double seconds) { return seconds / static_cast<double>(bytes().size()); }

  // A sample is two exchanges, since ranks take turns at being a latency ahead.
  double median_seconds(const auto& exchange) const {
    exchange();
    std::vector<double> times(samples_);
    for (double& time : times) {
      const Clock::time_point start = Clock::now();
      exchange(), exchange();
      time = seconds_since(start) / 2;
    }
    std::ranges::sort(times);
    return times[(times.size() - 1) / 2];
  }

  Group& group_;
  std::vector<float> values_;
  size_t samples_;
};

}  // namespace

Rehearsal::Rehearsal(Group& group, Range team, const Tallies& logged) {
  if (group.size() == 1) return;
  const std::vector<Tallies> all = gather_tallies(group, logged);
  for (size_t size = 0; size < ExchangeLog::kSizeClasses; ++size) {
    for (const Kind kind : {Kind::exact_sum, Kind::rounded_sum, Kind::gather}) {
      const ExchangeLog::Tally& tally = all[team.begin][index_of(kind)][size];
      if (tally.count != 0) seconds_per_byte_[index_of(kind)][size] = Drill(group, tally).time_collective(kind, team);
    }
    for (size_t receiver = 0; receiver < group.size(); ++receiver) {
      const ExchangeLog::Tally& tally = all[receiver][index_of(Kind::receive)][size];
      if (tally.count == 0 || (group.rank() != receiver && group.rank() != tally.peer)) continue;
      const Kind own_part = group.rank() == receiver ? Kind::receive : Kind::send;
      seconds_per_byte_[index_of(own_part)][size] = Drill(group, tally).time_message(tally.peer, receiver);
    }
  }
  line_up(group);  // Ranks relay only while they wait.
}

double Rehearsal::exchanging_seconds(const Tallies& logged) const {
  double total = 0;
  for (size_t kind = 0; kind < Exchange::kKinds; ++kind) {
    for (size_t size = 0; size < ExchangeLog::kSizeClasses; ++size) {
      const ExchangeLog::Tally& tally = logged[kind][size];
      const double spent = Seconds(tally.time).count();
      const double needed = seconds_per_byte_[kind][size] * static_cast<double>(tally.bytes);
      total += needed == 0 ? spent : std::min(spent, needed);
    }
  }
  return total;
}

}  // namespace yoke
