#pragma once

#include <future>

#include "cluster/node.h"
#include "cluster/rank_handle.h"

namespace yoke {

// A rank that a `yoke node` runs for us. The node ends it when the channel closes or our heartbeats stop.
class RemoteRank final : public RankHandle {
 public:
  // Throws if the node cannot be reached, or serves another head.
  RemoteRank(const Node& node, Listener listener);
  ~RemoteRank() override;

  void kill() override { channel_->close(); }

 private:
  std::future<void> listening_;
};

}  // namespace yoke
