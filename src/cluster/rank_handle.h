#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "cluster/messages.h"
#include "cluster/outbox.h"

namespace yoke {

// The commanding end of the channel to a rank, wherever that runs.
class RankHandle {
 public:
  // Called on a thread of the handle's with each message but heartbeats, and finally with a Failure that says how the
  // rank ended.
  using Listener = std::function<void(RankMessage)>;

  RankHandle(const RankHandle&) = delete;
  RankHandle& operator=(const RankHandle&) = delete;
  virtual ~RankHandle() = default;

  // Returns at once. A rank that has gone is the listener's news, so this does not throw.
  void send(std::string_view encoded_message) { outbox_.post(encoded_message); }
  // Waits until most of what was sent has left. False if the rank has gone.
  bool await_room() { return outbox_.await_room(); }
  // Lets the rank end by itself once it has done what it was sent.
  void dismiss() { outbox_.finish(); }
  // Ends the rank without waiting for it.
  virtual void kill() = 0;

 protected:
  RankHandle(std::unique_ptr<Channel> channel, Listener listener, std::string heartbeat = "");

  // Passes messages to the listener until the channel closes. Returns what was wrong, if it ended otherwise.
  std::string listen(std::optional<Seconds> deadline);

  std::unique_ptr<Channel> channel_;
  Listener listener_;

 private:
  Outbox outbox_;
};

}  // namespace yoke
