#pragma once

#include <future>

#include "cluster/rank_handle.h"

namespace yoke {

// A rank that a `yoke node` runs for us. The node ends it when the channel closes, or some time after our heartbeats
// stop.
class RemoteRank final : public RankHandle {
 public:
  // `channel` is from NodeClient::claim().
  RemoteRank(std::unique_ptr<Channel> channel, Seconds deadline, Listener listener);
  ~RemoteRank() override;

  void kill() override { channel_->close(); }

 private:
  std::future<void> listening_;
};

}  // namespace yoke
