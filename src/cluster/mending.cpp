// How a Cluster gets over faults: it reaches nodes again, gives up on some, and plans over the rest.
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/wire.h"
#include "cluster/cluster.h"

namespace yoke {
namespace {

using State = ClusterStatus::State;

constexpr size_t kMostAttempts = 3;

}  // namespace

bool Cluster::needs_mending(bool is_quiet) const {
  if (ranks_.has_faults() && ranks_.disruption()) return true;
  return (ranks_.has_faults() || members_.has_returns()) && (is_quiet || outage_);
}

std::optional<Fault> Cluster::mend() {
  const Clock::time_point start = Clock::now();
  std::optional<Fault> cause = try_until_formed(false);
  steps_in_flight_ = 0;
  if (outage_) return cause;
  {
    const std::scoped_lock lock(mutex_);
    ++status_.recoveries;
    status_.recovering_s += seconds_since(start);
  }
  publish(State::ready, "");
  log("Ready again in {:.1f} s on {} of {} nodes, of which {} kept their weights", seconds_since(start), ranks_.size(),
      members_.size(), kept_shares_);
  return cause;
}

std::optional<Fault> Cluster::try_until_formed(bool has_tried) {
  std::optional<Fault> cause;
  std::string reason = "a node is being taken back";
  Attempts attempts{std::vector<size_t>(members_.size())};
  for (;; has_tried = true) {
    std::vector<Fault> faults = ranks_.take_faults();
    if (!faults.empty()) reason = faults.front().message;
    if (!outage_) publish(State::recovering, reason);
    reconnect(faults);
    if (!has_tried && !faults.empty()) cause = faults.front();
    for (const Fault& fault : faults) {
      if (has_tried) count(fault, attempts);
      record(fault);
      // Ranks that cannot join at the start are more likely set up wrongly than struck, which is an error of its own.
      if (!is_starting_ || fault.node) log("warning: {}", fault.message);
    }
    for (const size_t node : members_.take_back()) log("Taking back {}", members_.node(node).label());

    plan_again();
    publish(outage_ ? State::down : State::recovering, outage_.value_or(reason));
    try {
      // During an outage the ranks keep their weights, for the old plan holds again when the lost nodes return.
      outage_ ? ranks_.reset() : form();
      return cause;
    } catch (const Disruption&) {
      // Its faults are taken in the next round.
    }
  }
}

void Cluster::reconnect(std::vector<Fault>& faults) {
  for (Fault& fault : faults) {
    if (fault.kind != FaultKind::node || !fault.node || !members_.absence(*fault.node).empty()) continue;
    const size_t node = *fault.node;
    std::vector<size_t> relays;
    for (size_t other = 0; other < members_.size(); ++other) {
      if (!members_.node(other).is_local() && ranks_.is_occupied(other) && !ranks_.is_cut_off(other)) {
        relays.push_back(other);
      }
    }
    const Route before = members_.node(node).route;
    try {
      ranks_.attach(node, members_.reclaim(node, relays));
    } catch (const Error&) {
      ranks_.vacate(node);
      members_.lose(node, fault.message);
      continue;
    }
    if (members_.node(node).route == before) continue;
    fault.kind = FaultKind::link;
    fault.message += fmt::format(", but it answers at {}, so the link to {} is down",
                                 format_route(members_.node(node).route), format_route(before));
  }
}

void Cluster::count(const Fault& fault, Attempts& attempts) {
  if (fault.node) {
    // What a rank itself finds wrong with its share, it will find again.
    const size_t most = fault.kind != FaultKind::error ? kMostAttempts : is_starting_ ? 1 : 2;
    if (++attempts.by_node[*fault.node] >= most) give_up_on(*fault.node, fault.message);
    return;
  }
  if (++attempts.unexplained < (is_starting_ ? 2 : kMostAttempts)) return;
  // Ranks that all reach the head still fail to join. Fewer may not, and the head's own come first.
  attempts.unexplained = 0;
  give_up_on(deployment_.offered_as.back(), fault.message);
}

void Cluster::give_up_on(size_t node, const std::string& reason) {
  if (is_starting_) throw Error(reason);
  ranks_.vacate(node);
  members_.suspend(node, reason);
}

std::string Cluster::describe_membership() const {
  std::string text;
  for (size_t node = 0; node < members_.size(); ++node) {
    if (!members_.absence(node).empty()) continue;
    NodeDescription description = members_.node(node).description;
    description.resources.limit(deployment_.options.threads, deployment_.options.memory);
    wire::Writer{text}(node, description);
  }
  return text;
}

void Cluster::plan_again() {
  const std::optional<std::string> previous = std::exchange(outage_, {});
  // A rank that loaded the new weights would give fluent nonsense beside those that kept the old.
  if (describe_weight_files(deployment_.source) != weight_files_) {
    outage_ =
        fmt::format("the weights in {} have changed since they were loaded; start again", deployment_.source.folder);
    if (!is_starting_ && outage_ != previous) log("warning: no more tokens: {}", *outage_);
    return;
  }
  if (describe_membership() == planned_for_) return;
  if (describe_membership() == first_planned_for_) {  // The nodes' caches and the cache folder are for that plan.
    deployment_ = first_deployment_, planned_for_ = first_planned_for_;
    return;
  }
  std::vector<size_t> present;
  std::vector<std::string> losses;
  for (size_t node = 0; node < members_.size(); ++node) {
    const std::string& absence = members_.absence(node);
    absence.empty() ? present.push_back(node) : losses.push_back(absence);
  }

  std::string problem = "no node is left";
  // The user's shares were chosen for other nodes, and need not fit these.
  for (const bool keeps_shares : {true, false}) {
    if (present.empty() || (!keeps_shares && deployment_.options.layout.shares.empty())) break;
    try {
      deployment_ = plan_over(present, keeps_shares);
      planned_for_ = describe_membership();
      for (const std::string& line : deployment_.summary) log_line(line);
      return;
    } catch (const Error& error) {
      problem = error.what();
    }
  }
  outage_ = losses.empty() ? problem : fmt::format("{}; and then {}", fmt::join(losses, "; "), problem);
  if (!is_starting_ && outage_ != previous) log("warning: no tokens until a node returns: {}", *outage_);
}

Deployment Cluster::plan_over(const std::vector<size_t>& nodes, bool keeps_shares) const {
  ClusterOptions options = deployment_.options;
  options.may_measure = false;
  options.promised_context = first_deployment_.limits.context;
  options.nodes.clear();
  options.layout.shares.clear();
  options.layout.nodes = nodes.size();
  options.layout.stages = std::min(options.layout.stages, nodes.size());
  const std::vector<double>& shares = deployment_.options.layout.shares;
  for (const size_t node : nodes) {
    options.nodes.push_back(members_.node(node));
    if (keeps_shares && !shares.empty()) options.layout.shares.push_back(shares[node]);
  }
  Deployment planned = plan_deployment(deployment_.source, options, deployment_.workload);
  planned.options = deployment_.options;
  for (size_t& node : planned.offered_as) node = nodes[node];
  return planned;
}

}  // namespace yoke
