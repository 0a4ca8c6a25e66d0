#include "cluster/inbox.h"

#include <poll.h>

#include <utility>

namespace yoke {

std::optional<HeadMessage> Inbox::next() {
  const std::scoped_lock lock(reading_);
  if (!ahead_.empty()) {
    bytes_ = std::move(ahead_.front());
    ahead_.pop_front();
    holds_halt_ = false;
    holds_any_ = !ahead_.empty();
  } else if (channel_.receive(bytes_) != Channel::Status::received) {
    return std::nullopt;
  }
  ++taken_;
  return decode_head_message(bytes_);
}

void Inbox::look_ahead() {
  const std::unique_lock lock(reading_, std::try_to_lock);
  for (std::string bytes; lock && is_readable() && channel_.receive(bytes) == Channel::Status::received;) {
    if (as_halt(bytes)) {
      ahead_.clear();
      holds_halt_ = true;
    }
    ahead_.push_back(std::exchange(bytes, {}));
    holds_any_ = true;
  }
}

bool Inbox::is_readable() const {
  pollfd mail{channel_.socket().number(), POLLIN, 0};
  return ::poll(&mail, 1, 0) > 0;
}

}  // namespace yoke
