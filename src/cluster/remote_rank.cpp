#include "cluster/remote_rank.h"

namespace yoke {

RemoteRank::RemoteRank(std::unique_ptr<Channel> channel, Seconds deadline, Listener listener)
    : RankHandle(std::move(channel), std::move(listener), encode(HeadMessage(Heartbeat()))),
      listening_(std::async(std::launch::async, [this, deadline] {
        const std::string problem = listen(deadline);
        listener_(Failure{problem.empty() ? "the node has ended, or its connection broke" : "the node " + problem,
                          FaultKind::node});
        channel_->close();
      })) {}

RemoteRank::~RemoteRank() {
  dismiss();
  if (listening_.wait_for(kTimeToLeave) != std::future_status::ready) kill();
  listening_.wait();
}

}  // namespace yoke
