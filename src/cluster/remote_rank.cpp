#include "cluster/remote_rank.h"

#include "cluster/network/node_client.h"

namespace yoke {

RemoteRank::RemoteRank(const Node& node, Listener listener)
    : RankHandle(NodeClient(node.route, node.key).claim(), std::move(listener), encode(HeadMessage(Heartbeat()))),
      listening_(std::async(std::launch::async, [this] {
        const std::string problem = listen(true);
        listener_(Failure{problem.empty() ? "the node has ended, or its connection broke" : "the node " + problem});
        channel_->close();
      })) {}

RemoteRank::~RemoteRank() {
  dismiss();
  if (listening_.wait_for(kTimeToLeave) != std::future_status::ready) kill();
  listening_.wait();
}

}  // namespace yoke
