// Forming a cluster and running it. What follows a fault is in mending.cpp.
#include "cluster/cluster.h"

#include <algorithm>
#include <future>

#include "base/log.h"
#include "base/progress.h"
#include "cluster/link_summary.h"
#include "cluster/rank.h"

namespace yoke {
namespace {

// All that a back end depends on. It has also asked the other ranks for their devices.
std::string describe_share(const Deployment& deployment, size_t rank) {
  std::string share = encode(deployment.loads[rank]);
  for (const Load& load : deployment.loads) share += load.device + ',';
  return share;
}

// Whether a rank can keep its back end for a new Group. One that has its own transport or a device's half-finished
// work cannot, and is started afresh.
// How MLX's ranks meet depends on the links, and so cannot be repeated from notes.
bool can_resume(std::span<const Load> loads, size_t rank) {
  return loads[rank].device == "cpu" && std::ranges::count(loads, "mlx", &Load::device) == 0;
}

}  // namespace

Cluster::Cluster(Deployment deployment)
    : first_deployment_(deployment),
      weight_files_(describe_weight_files(deployment.source)),
      deployment_(std::move(deployment)),
      members_(deployment_.options.nodes, deployment_.options.fault_deadline, [this] { tell_listener(); }),
      first_planned_for_(describe_membership()),
      planned_for_(first_planned_for_),
      ranks_(members_.size(),
             {deployment_.rank_program, deployment_.options.fault_deadline, [this] { tell_listener(); }}) {
  try {
    try {
      form();
    } catch (const Disruption&) {
      try_until_formed(true);
    }
    if (outage_) throw Error(*outage_);
  } catch (...) {
    ranks_.kill();
    throw;
  }
  is_starting_ = false;
  publish(ClusterStatus::State::ready, "");
}

Cluster::~Cluster() {
  if (steps_in_flight_ != 0 || status().state == ClusterStatus::State::recovering) ranks_.kill();
}

void Cluster::form() {
  ranks_.line_up(deployment_.offered_as, deployment_.nodes);
  for (size_t seat = 0; seat < members_.size(); ++seat) {
    const size_t rank = std::ranges::find(deployment_.offered_as, seat) - deployment_.offered_as.begin();
    if (rank == ranks_.size() || ranks_.share(seat) != describe_share(deployment_, rank)) ranks_.share(seat).clear();
    if (rank != ranks_.size() && !ranks_.is_occupied(seat)) occupy_seat(rank);
  }
  ranks_.reset();

  // The head finds a standstill far sooner, and a rank that is at work is worth any wait.
  constexpr std::chrono::days kLongestWait{1};
  joined_ = ranks_.join(deployment_.nodes, deployment_.transport, kLongestWait);
  if (spans_machines(deployment_.nodes)) {
    for (const std::string& line : summarise_links(joined_)) log_line(line);
  }
  for (const std::string& notice : collect_notices(joined_)) log_line(notice);
  load();
}

void Cluster::occupy_seat(size_t rank) {
  const size_t seat = deployment_.offered_as[rank];
  const bool is_local = members_.node(seat).is_local();
  try {
    is_local ? ranks_.start_local(seat) : ranks_.attach(seat, members_.claim(seat));
  } catch (const Error& error) {
    ranks_.blame(rank, {error.what(), is_local || is_starting_ ? FaultKind::error : FaultKind::node});
  }
}

void Cluster::load() {
  const auto is_kept = [&](size_t rank) { return !ranks_.share(deployment_.offered_as[rank]).empty(); };
  std::optional<WeightSender> sender;
  kept_shares_ = 0;
  for (size_t rank = 0; rank < ranks_.size(); ++rank) {
    kept_shares_ += is_kept(rank) ? 1 : 0;
    if (sender || is_kept(rank) || deployment_.nodes[rank].is_local()) continue;
    try {
      sender.emplace(deployment_.loads[rank].model);
    } catch (const Error& error) {
      ranks_.blame(rank, {fmt::format("on the head: {}", error.what())});
      throw Disruption(error.what());
    }
  }

  std::vector<std::future<void>> shipments;  // Each ends when its rank has loaded, or the parcels are closed.
  try {
    for (size_t rank = 0; rank < ranks_.size(); ++rank) {
      const bool is_shipped = !is_kept(rank) && !deployment_.nodes[rank].is_local();
      Load load = deployment_.loads[rank];
      if (is_shipped) load.model = load.model.without_paths();
      ranks_.send(rank, is_kept(rank) ? HeadMessage(Resume()) : HeadMessage(load));
      if (!is_shipped) continue;
      shipments.push_back(std::async(std::launch::async, [&, rank] {
        try {
          sender->serve(ranks_.parcels(rank), deployment_.loads[rank].share,
                        fmt::format("node {}", deployment_.offered_as[rank]));
        } catch (const std::exception& error) {
          ranks_.blame(rank, {error.what()});
        }
      }));
    }
    await_loads(/*shows_progress=*/is_starting_ && shipments.empty());  // Shipments show their own.
  } catch (...) {
    ranks_.close_parcels();
    throw;
  }
}

uint64_t Cluster::loaded_bytes() const {
  uint64_t bytes = 0;
  for (size_t rank = 0; rank < ranks_.size(); ++rank) {
    const uint64_t whole = deployment_.costs[rank].weight_bytes();
    bytes += rank < first_reports_.size() ? whole
                                          : std::min(whole, ranks_.gauges(deployment_.offered_as[rank]).loaded_bytes);
  }
  return bytes;
}

// A rank that is still loading when another fails starts afresh, which takes no longer than that other one does.
void Cluster::await_loads(bool shows_progress) {
  const auto note_share = [&](size_t rank) {
    if (can_resume(deployment_.loads, rank))
      ranks_.share(deployment_.offered_as[rank]) = describe_share(deployment_, rank);
  };
  first_reports_.clear();
  uint64_t weight_bytes = 0;
  for (const ProgramCost& cost : deployment_.costs) weight_bytes += cost.weight_bytes();
  ProgressBar progress("Loading", weight_bytes);
  try {
    while (first_reports_.size() < ranks_.size()) {
      while (shows_progress && !ranks_.is_answered_within(first_reports_.size(), Seconds(0.2))) {
        progress.advance(std::max(loaded_bytes(), progress.done()) - progress.done());
      }
      first_reports_.push_back(ranks_.await<Report>(first_reports_.size()));
      note_share(first_reports_.size() - 1);
    }
    progress.jump_to(weight_bytes);
  } catch (const Disruption&) {
    for (size_t rank = first_reports_.size(); rank < ranks_.size(); ++rank) {
      if (ranks_.has_answered(rank)) note_share(rank);
    }
    throw;
  }
}

void Cluster::submit(Step step) {
  ++steps_in_flight_;
  ranks_.broadcast(std::move(step));
}

StepResult Cluster::next_result() {
  auto result = ranks_.await<StepResult>(deployment_.plan.stages.back().team.begin);
  --steps_in_flight_;
  return result;
}

std::vector<Report> Cluster::reports(const AskReport& request) {
  ranks_.broadcast(request);
  return ranks_.await_all<Report>();
}

void Cluster::record(const Fault& fault) {
  constexpr size_t kRecentFaults = 16;
  const std::scoped_lock lock(mutex_);
  ++status_.faults.at(static_cast<size_t>(fault.kind));
  status_.recent_faults.push_back({fault, std::time(nullptr)});
  if (status_.recent_faults.size() > kRecentFaults) status_.recent_faults.erase(status_.recent_faults.begin());
}

void Cluster::publish(ClusterStatus::State state, std::string reason) {
  using Member = ClusterStatus::Member;
  const Member::State of_ranks = state == ClusterStatus::State::ready  ? Member::State::ready
                                 : state == ClusterStatus::State::down ? Member::State::unused
                                                                       : Member::State::loading;
  ClusterStatus fresh = status_of(std::make_shared<Deployment>(deployment_), of_ranks);
  for (size_t node = 0; node < members_.size(); ++node) {
    Member& member = fresh.members[node];
    member.reason = members_.absence(node);
    if (!member.reason.empty()) member.state = Member::State::lost;
    if (member.state == Member::State::ready) member.links = joined_.at(member.rank.value()).links;
  }
  const std::scoped_lock lock(mutex_);
  status_.state = state;
  status_.reason = std::move(reason);
  status_.deployment = std::move(fresh.deployment);
  status_.members = std::move(fresh.members);
}

ClusterStatus Cluster::status() const {
  std::optional<std::string> disruption = ranks_.disruption();
  std::unique_lock lock(mutex_);
  ClusterStatus status = status_;
  lock.unlock();
  for (size_t node = 0; node < status.members.size(); ++node) {
    ClusterStatus::Member& member = status.members[node];
    if (member.state == ClusterStatus::Member::State::ready) member.gauges = ranks_.gauges(node);
  }
  if (disruption && status.state == ClusterStatus::State::ready) {
    status.state = ClusterStatus::State::recovering;
    status.reason = *std::move(disruption);
  }
  return status;
}

void Cluster::on_change(std::function<void()> listener) {
  const std::scoped_lock lock(mutex_);
  listener_ = std::move(listener);
}

void Cluster::tell_listener() {
  std::unique_lock lock(mutex_);
  const std::function<void()> listener = listener_;
  lock.unlock();
  if (listener) listener();
}

}  // namespace yoke
