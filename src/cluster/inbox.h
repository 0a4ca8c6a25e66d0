#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>

#include "cluster/channel.h"
#include "cluster/messages.h"

namespace yoke {

// What the head sends to a rank. The compute thread reads the channel itself, so that no Step waits for a thread to
// wake. While it is busy, another thread looks ahead for a Halt.
class Inbox {
 public:
  explicit Inbox(Channel& channel) : channel_(channel) {}

  // Nothing once the channel has closed. Throws if a message is malformed.
  std::optional<HeadMessage> next();

  // Reads what has come, unless next() is doing so. A Halt takes the place of everything before it.
  void look_ahead();
  bool holds_halt() const { return holds_halt_; }
  bool has_mail() const { return holds_any_ || is_readable(); }
  uint64_t taken() const { return taken_; }

 private:
  bool is_readable() const;

  Channel& channel_;
  std::mutex reading_;
  std::deque<std::string> ahead_;
  std::string bytes_;
  std::atomic<bool> holds_halt_ = false, holds_any_ = false;
  std::atomic<uint64_t> taken_ = 0;
};

}  // namespace yoke
