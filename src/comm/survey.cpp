#include "comm/survey.h"

#include <algorithm>
#include <map>
#include <memory>
#include <set>

#include "comm/path_trial.h"
#include "comm/routes.h"

namespace yoke {
namespace {

constexpr size_t kAttempts = 3;
constexpr double kAgreement = 0.85, kHopelessShare = 0.1;  // Ratios of two rates.

struct Opening {
  std::string worker, failure;

  void fields(auto& visit) { visit(worker, failure); }
};

using Findings = std::map<uint64_t, Finding>;  // By path.

class Survey {
 public:
  Survey(Meeting& meeting, size_t rank, const std::vector<Address>& addresses, std::vector<Path>& paths)
      : meeting_(meeting), rank_(rank), addresses_(addresses), paths_(paths) {
    for (size_t index = 0; index < paths.size(); ++index) {
      if (paths[index].is_usable() && !paths[index].is_local()) waiting_.push_back(index);
    }
  }

  void run() {
    if (waiting_.empty()) return;
    open();
    greet();
    wants_rate_ = find_deciding_rates(addresses_, paths_);
    for (size_t attempt = 0; attempt < kAttempts; ++attempt) {
      while (!waiting_.empty()) measure_some();
      for (size_t index = 0; index < paths_.size(); ++index) {
        if (deserves_another_attempt(index)) waiting_.push_back(index);
      }
    }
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
      buffer_.resize(PathTrial::kLargestBurst);
      trials_.try_emplace(index, *cables_[path.port_of(rank_)], openings[peer][path.port_of(peer)].worker, index,
                          std::span(buffer_));
    }
  }

  // All at once, so that dead paths cost one wait between them.
  void greet() {
    std::vector<Cable*> cables;
    cables.reserve(cables_.size());
    for (const auto& [port, cable] : cables_) cables.push_back(cable.get());
    Findings own;
    share(own);  // A slow machine may still be making its endpoints, and no path is to blame for that.
    for (bool was_busy = true; own.size() < trials_.size(); was_busy = progress()) {
      if (!was_busy) Cable::sleep(cables, PathTrial::kLongestSleep);
      for (auto& [index, trial] : trials_) {
        if (was_busy) trial.note_activity();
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
      if (path.ranks[0] == rank_) own[index] = trials_.at(index).measure(wants_rate_[index]);
      if (path.ranks[1] == rank_) own[index] = trials_.at(index).echo();
      return true;
    });
    share(own);
  }

  void share(const Findings& own) {
    for (const Findings& findings : meeting_.gather(own, [&] { progress(); })) {
      for (const auto& [index, finding] : findings) {
        Path& path = paths_.at(index);
        if (finding.latency_s > 0) record(index, finding);  // Only one end measures.
        if (!finding.failure.empty()) path.why_unused = fmt::format("it does not carry messages: {}", finding.failure);
      }
    }
  }

  void record(size_t index, const Finding& finding) {
    Path& path = paths_[index];
    const auto [lower, higher] = std::minmax(path.bytes_per_s, finding.bytes_per_s);
    if (lower > kAgreement * higher) confirmed_.insert(index);
    path.latency_s = path.latency_s > 0 ? std::min(path.latency_s, finding.latency_s) : finding.latency_s;
    path.bytes_per_s = std::max(path.bytes_per_s, finding.bytes_per_s);
  }

  // A moment's load on either machine makes a good cable look worse than its twin.
  bool deserves_another_attempt(size_t index) const {
    const Path& path = paths_[index];
    if (!path.is_usable() || path.is_local() || !wants_rate_[index]) return false;
    return std::ranges::any_of(paths_, [&](const Path& rival) {
      if (!rival.is_usable() || rival.ranks != path.ranks) return false;
      const double share = path.bytes_per_s / rival.bytes_per_s;
      const bool seems_slow = share < kAgreement && !confirmed_.contains(index);
      return share > kHopelessShare && (seems_slow || is_far_later(path.latency_s, rival.latency_s));
    });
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
  std::vector<bool> wants_rate_;                     // By path.
  std::set<size_t> confirmed_;                       // Paths whose rate two measurements agree on.
  std::vector<std::byte> buffer_;                    // Outlives the cables, which may still hold it.
  std::map<size_t, std::unique_ptr<Cable>> cables_;  // By port.
  std::map<size_t, PathTrial> trials_;               // By path.
};

}  // namespace

void survey_paths(Meeting& meeting, size_t rank, const std::vector<Address>& addresses, std::vector<Path>& paths) {
  Survey(meeting, rank, addresses, paths).run();
}

}  // namespace yoke
