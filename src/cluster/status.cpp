#include "cluster/status.h"

#include "cluster/deployment.h"

namespace yoke {

ClusterStatus status_of(std::shared_ptr<const Deployment> deployment, ClusterStatus::Member::State state) {
  ClusterStatus status;
  for (const Node& node : deployment->options.nodes) {
    status.members.push_back(
        {ClusterStatus::Member::State::unused, node.description.name, node.description.resources.device});
  }
  for (size_t rank = 0; rank < deployment->loads.size(); ++rank) {
    status.members[deployment->offered_as[rank]] = {state, deployment->hosts[rank], deployment->loads[rank].device,
                                                    rank};
  }
  status.deployment = std::move(deployment);
  return status;
}

}  // namespace yoke
