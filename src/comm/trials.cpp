#include "comm/trials.h"

#include <algorithm>
#include <limits>
#include <map>
#include <memory>
#include <set>

#include "comm/cable.h"

namespace yoke {
namespace {

constexpr Seconds kPatience{4};
// A process that sleeps is woken promptly even on a busy machine, unlike one that yields.
constexpr Seconds kSpinTime{100e-6}, kLongestSleep{1e-3};

constexpr size_t kMostPings = 32, kFewestPings = 4;
constexpr Seconds kPingTime{0.02};
// Bursts double until they take this long, which also exhausts any allowance of a rate limiter.
constexpr Seconds kBurstTime{0.01};
constexpr size_t kSmallestBurst = size_t{64} << 10, kLargestBurst = size_t{4} << 20, kBursts = 3;
constexpr size_t kPingBytes = 8, kLastBytes = 1;  // The length of a message says what it is.

constexpr uint64_t kWholeTag = ~uint64_t{0};

struct Opening {
  std::string worker, failure;

  void fields(auto& visit) { visit(worker, failure); }
};

struct Finding {
  double latency_s = 0, bytes_per_s = 0;
  std::string failure;

  void fields(auto& visit) { visit(latency_s, bytes_per_s, failure); }
};
using Findings = std::map<uint64_t, Finding>;  // By path.

// This rank's end of one path.
class Trial {
 public:
  Trial(Cable& cable, const std::string& worker, uint64_t tag, std::span<std::byte> buffer)
      : cable_(cable), endpoint_(cable.connect(worker)), tag_(tag), buffer_(buffer) {
    if (cable_.fault(endpoint_) == nullptr) start(0, 0);
  }
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial() {
    for (const Cable::Transfer transfer : transfers_) cable_.abandon(transfer);
  }

  // Whether the exchange under way, at first a greeting, has ended or failed.
  bool is_settled() {
    std::erase_if(transfers_, [&](Cable::Transfer transfer) {
      const std::optional<Cable::Outcome> outcome = Cable::poll(transfer);
      if (outcome && outcome->error != nullptr) failure_ = outcome->error;
      if (outcome && transfer.is_receive) received_ = outcome->bytes;
      return outcome.has_value();
    });
    if (const char* fault = cable_.fault(endpoint_)) failure_ = fault;
    if (failure_.empty() && !transfers_.empty() && Clock::now() - started_ > kPatience) failure_ = "no answer";
    return transfers_.empty() || !failure_.empty();
  }

  const std::string& failure() const { return failure_; }

  Finding measure() {
    double round_trip = std::numeric_limits<double>::max();
    const Clock::time_point start = Clock::now();
    for (size_t i = 0; i < kFewestPings || (i < kMostPings && Clock::now() - start < kPingTime); ++i) {
      round_trip = std::min(round_trip, exchange(kPingBytes, 0));
    }

    size_t bytes = kSmallestBurst;
    std::vector<double> times;
    while (times.size() < kBursts && failure_.empty()) {
      const double time = exchange(bytes, 0);
      times.push_back(std::max(time - round_trip, time / 2));
      if (time - round_trip > kBurstTime.count() || bytes == kLargestBurst) continue;
      bytes *= 2;
      times.clear();
    }
    exchange(kLastBytes, std::nullopt);
    if (!failure_.empty()) return {.failure = failure_};
    std::ranges::sort(times);
    return {round_trip / 2, static_cast<double>(bytes) / times[kBursts / 2]};
  }

  Finding echo() {
    exchange(std::nullopt, buffer_.size());
    while (failure_.empty() && received_ != kLastBytes) exchange(0, buffer_.size());
    return {.failure = failure_};
  }

 private:
  void start(std::optional<size_t> send_bytes, std::optional<size_t> receive_bytes) {
    started_ = Clock::now();
    if (receive_bytes) transfers_.push_back(cable_.receive(tag_, kWholeTag, buffer_.first(*receive_bytes)));
    if (send_bytes) transfers_.push_back(cable_.send(endpoint_, tag_, buffer_.first(*send_bytes)));
  }

  // Gives the seconds that it took.
  double exchange(std::optional<size_t> send_bytes, std::optional<size_t> receive_bytes) {
    if (!failure_.empty()) return 0;
    start(send_bytes, receive_bytes);
    for (Clock::time_point busy = started_; !is_settled();) {
      if (cable_.progress()) {
        busy = Clock::now();
      } else if (Clock::now() - busy > kSpinTime) {
        Cable::sleep(std::array{&cable_}, kLongestSleep);
      }
    }
    return seconds_since(started_);
  }

  Cable& cable_;
  Cable::Endpoint endpoint_;
  uint64_t tag_;
  std::span<std::byte> buffer_;
  std::vector<Cable::Transfer> transfers_;
  Clock::time_point started_;
  size_t received_ = 0;
  std::string failure_;
};

class Trials {
 public:
  Trials(Meeting& meeting, size_t rank, const std::vector<Address>& addresses, std::vector<Path>& paths)
      : meeting_(meeting), rank_(rank), addresses_(addresses), paths_(paths) {
    for (size_t index = 0; index < paths.size(); ++index) {
      if (paths[index].is_usable() && !paths[index].is_local()) waiting_.push_back(index);
    }
  }

  void run() {
    if (waiting_.empty()) return;
    open();
    greet();
    while (!waiting_.empty()) measure_some();
  }

 private:
  void open() {
    std::map<uint64_t, Opening> own;
    for (const size_t index : waiting_) {
      const size_t port = paths_[index].port_of(rank_);
      if (!paths_[index].touches(rank_) || own.contains(port)) continue;
      try {
        auto cable = std::make_unique<Cable>(addresses_[rank_].ports[port], Cable::Waiting::sleeps);
        own[port].worker = cable->worker_address();
        cables_[port] = std::move(cable);
      } catch (const Error& error) {
        own[port].failure = fmt::format("on rank {}, {}", rank_, error.what());
      }
    }

    auto openings = meeting_.gather(own);
    for (const size_t index : waiting_) {
      Path& path = paths_[index];
      for (const size_t rank : path.ranks) {
        if (path.is_usable()) path.why_unused = openings[rank][path.port_of(rank)].failure;
      }
      if (!path.is_usable() || !path.touches(rank_)) continue;
      const size_t peer = path.other_than(rank_);
      buffer_.resize(kLargestBurst);
      trials_.try_emplace(index, *cables_[path.port_of(rank_)], openings[peer][path.port_of(peer)].worker, index,
                          std::span(buffer_));
    }
  }

  // All at once, so that dead paths cost one wait between them.
  void greet() {
    std::vector<Cable*> cables;
    for (const auto& [port, cable] : cables_) cables.push_back(cable.get());
    Findings own;
    while (own.size() < trials_.size()) {
      if (!progress()) Cable::sleep(cables, kLongestSleep);
      for (auto& [index, trial] : trials_) {
        if (trial.is_settled()) own[index].failure = trial.failure();
      }
    }
    share(own);
  }

  // One path of each machine at a time, so that paths do not slow each other.
  void measure_some() {
    Findings own;
    std::set<std::string> busy_hosts;
    std::erase_if(waiting_, [&](size_t index) {
      const Path& path = paths_[index];
      const std::string &low = addresses_[path.ranks[0]].host, &high = addresses_[path.ranks[1]].host;
      if (!path.is_usable()) return true;
      if (busy_hosts.contains(low) || busy_hosts.contains(high)) return false;
      busy_hosts.insert({low, high});
      if (path.touches(rank_))
        own[index] = path.ranks[0] == rank_ ? trials_.at(index).measure() : trials_.at(index).echo();
      return true;
    });
    share(own);
  }

  void share(const Findings& own) {
    for (const Findings& findings : meeting_.gather(own, [&] { progress(); })) {
      for (const auto& [index, finding] : findings) {
        Path& path = paths_.at(index);
        path.latency_s = std::max(path.latency_s, finding.latency_s);  // Only one end measures.
        path.bytes_per_s = std::max(path.bytes_per_s, finding.bytes_per_s);
        if (!finding.failure.empty()) path.why_unused = fmt::format("UCX cannot use it: {}", finding.failure);
      }
    }
  }

  bool progress() {
    bool was_busy = false;
    for (const auto& [port, cable] : cables_) was_busy |= cable->progress();
    return was_busy;
  }

  Meeting& meeting_;
  size_t rank_;
  const std::vector<Address>& addresses_;
  std::vector<Path>& paths_;
  std::vector<size_t> waiting_;                      // Paths that are yet to be measured.
  std::vector<std::byte> buffer_;                    // Outlives the cables, which may still hold it.
  std::map<size_t, std::unique_ptr<Cable>> cables_;  // By port.
  std::map<size_t, Trial> trials_;                   // By path.
};

}  // namespace

void try_paths(Meeting& meeting, size_t rank, const std::vector<Address>& addresses, std::vector<Path>& paths) {
  Trials(meeting, rank, addresses, paths).run();
}

}  // namespace yoke
