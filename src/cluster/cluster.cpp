#include "cluster/cluster.h"

#include <future>

#include "base/log.h"
#include "cluster/link_summary.h"
#include "cluster/shipping/shipping.h"

namespace yoke {

Cluster::Cluster(const Deployment& deployment)
    : result_rank_(deployment.plan.stages.back().team.begin), ranks_(deployment.nodes, deployment.rank_program) {
  try {
    const std::vector<Joined> joined = ranks_.join(deployment.nodes, deployment.transport);
    if (spans_machines(deployment.nodes)) {
      for (const std::string& line : summarise_links(joined)) log_line(line);
    }
    for (const std::string& notice : collect_notices(joined)) log_line(notice);
    load(deployment);
  } catch (...) {
    ranks_.kill();
    throw;
  }
}

Cluster::~Cluster() {
  if (steps_in_flight_ != 0) ranks_.kill();
}

void Cluster::load(const Deployment& deployment) {
  std::optional<WeightSender> sender;
  std::vector<std::future<void>> shipments;  // Each ends when its rank has loaded, or is killed.
  try {
    for (size_t rank = 0; rank < ranks_.size(); ++rank) {
      Load load = deployment.loads[rank];
      const Node& node = deployment.nodes[rank];
      if (!node.is_local()) {
        if (!sender) sender.emplace(load.model);
        load.model = load.model.without_paths();
      }
      ranks_.send(rank, load);
      if (node.is_local()) continue;
      shipments.push_back(std::async(std::launch::async, [&, rank] {
        try {
          sender->serve(ranks_.parcels(rank), deployment.loads[rank].share, fmt::format("node {}", rank));
        } catch (const std::exception& error) {
          ranks_.blame(rank, error.what());
        }
      }));
    }
    ranks_.await_all<Report>();
  } catch (...) {
    ranks_.kill();
    throw;
  }
}

void Cluster::submit(Step step) {
  ++steps_in_flight_;
  ranks_.broadcast(std::move(step));
}

StepResult Cluster::next_result() {
  auto result = ranks_.await<StepResult>(result_rank_);
  --steps_in_flight_;
  return result;
}

std::vector<Report> Cluster::reports(const AskReport& request) {
  ranks_.broadcast(request);
  return ranks_.await_all<Report>();
}

}  // namespace yoke
