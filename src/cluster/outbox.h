#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <string>
#include <thread>

#include "cluster/channel.h"

namespace yoke {

// Sends on a channel, in order, without making the sender wait for the other end.
class Outbox {
 public:
  // A `heartbeat` is sent whenever there has been nothing else to send for a while.
  explicit Outbox(Channel& channel, std::string heartbeat = "");
  Outbox(const Outbox&) = delete;
  Outbox& operator=(const Outbox&) = delete;
  // Closes the channel.
  ~Outbox();

  // Drops the message if the other end has gone, or after finish().
  void post(std::string_view message);
  // Waits until little is queued, for a sender of bulk. False once messages are being dropped.
  bool await_room();
  // Finishes sending on the channel once everything posted has gone.
  void finish();

 private:
  void run();

  Channel& channel_;
  std::string heartbeat_;
  std::mutex mutex_;
  std::condition_variable posted_, sent_;
  std::deque<std::string> queue_;  // The first may be on its way.
  size_t queued_bytes_ = 0;
  bool is_open_ = true;
  std::thread thread_;
};

}  // namespace yoke
