#include "cluster/channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>

#include "base/descriptors.h"
#include "base/error.h"

namespace yoke {

std::pair<Descriptor, Descriptor> Channel::make_socket_pair() {
  const auto [first, second] = open_socket_pair();
  if (first.number() < 0) fail("cannot make a channel to a rank: {}", system_error_text());
  // A program that uses the library may have closed a standard stream, and must not then print into the channel.
  return {duplicate(first), duplicate(second)};
}

bool Channel::await(short events, std::optional<Seconds> patience) const {
  if (!patience) return stream_->await(events, -1);
  // Silence is counted in short waits, so that being suspended uses up only one of them.
  constexpr std::chrono::milliseconds kWait{250};
  for (std::chrono::milliseconds silence{0}; silence < *patience; silence += kWait) {
    if (stream_->await(events, kWait.count())) return true;
  }
  return false;
}

bool Channel::write_frame(std::string_view message, std::optional<Seconds> patience) {
  const uint64_t size = message.size();
  // The length and a short message share one packet, and a long message is not copied.
  const std::string_view beginning = message.substr(0, 8192);
  const std::string first = std::string(reinterpret_cast<const char*>(&size), sizeof size).append(beginning);
  for (std::string_view rest : {std::string_view(first), message.substr(beginning.size())}) {
    while (!rest.empty()) {
      const Stream::Transfer moved = stream_->write(rest);
      if (moved.bytes == 0 && (moved.awaited == 0 || !await(moved.awaited, patience))) return false;
      rest.remove_prefix(moved.bytes);
    }
  }
  return true;
}

bool Channel::send(std::string_view message, std::optional<Seconds> patience) {
  const std::scoped_lock lock(sending_);
  return write_frame(message, patience);
}

bool Channel::try_send(std::string_view message) {
  constexpr size_t kFitsAWritableSocket = 4096;
  const std::unique_lock lock(sending_, std::try_to_lock);
  return lock && message.size() <= kFitsAWritableSocket && stream_->await(POLLOUT, 0) && write_frame(message, {});
}

Channel::Status Channel::read(std::span<char> destination, std::optional<Seconds> patience) {
  while (!destination.empty()) {
    const Stream::Transfer moved = stream_->read(destination);
    if (moved.bytes == 0 && moved.awaited == 0) return Status::closed;
    if (moved.bytes == 0 && !await(moved.awaited, patience)) return Status::silent;
    destination = destination.subspan(moved.bytes);
  }
  return Status::received;
}

Channel::Status Channel::receive(std::string& message, std::optional<Seconds> patience) {
  uint64_t size = 0;
  Status status = read({reinterpret_cast<char*>(&size), sizeof size}, patience);
  // The buffer grows with what really arrives, whatever size was claimed.
  constexpr uint64_t kPiece = 16 << 20;
  for (message.clear(); status == Status::received && message.size() < size;) {
    const size_t before = message.size();
    message.resize(before + std::min(size - before, kPiece));
    status = read(std::span(message).subspan(before), patience);
  }
  return status;
}

void Channel::finish_sending() { shutdown(socket().number(), SHUT_WR); }

void Channel::close() { shutdown(socket().number(), SHUT_RDWR); }

}  // namespace yoke
