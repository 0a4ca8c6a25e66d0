#pragma once

#include <deque>
#include <mutex>
#include <string>
#include <unordered_map>

#include "base/json_fwd.h"

namespace yoke::server {

// The arguments of recent tool calls as the model wrote them. Clients send them back serialised anew, perhaps with
// their keys in another order, and a template would then print something other than what is in the prefix cache.
// Safe to share between threads.
class CallMemory {
 public:
  explicit CallMemory(size_t most_bytes = size_t{32} << 20) : most_bytes_(most_bytes) {}

  // Forgets the oldest calls to make room.
  void remember(const std::string& id, std::string arguments);
  // Gives the calls among the chat-completions `messages` their own text again, where it has the same value.
  void restore(Json& messages) const;

 private:
  size_t most_bytes_;
  mutable std::mutex mutex_;
  std::unordered_map<std::string, std::string> arguments_;  // By id.
  std::deque<std::string> ids_;                             // The oldest first.
  size_t bytes_ = 0;
};

}  // namespace yoke::server
