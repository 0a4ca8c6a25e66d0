#include "cluster/channel.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>

#include "base/error.h"

namespace yoke {

std::pair<Descriptor, Descriptor> Channel::make_socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail("cannot make a channel to a rank: {}", system_error_text());
  }
  // A program that uses the library may have closed a standard stream, and must not then print into the channel.
  const auto above_standard_streams = [](const Descriptor& end) {
    Descriptor moved(fcntl(end.number(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
    if (moved.number() < 0) fail("cannot make a channel to a rank: {}", system_error_text());
    return moved;
  };
  const Descriptor first(ends[0]), second(ends[1]);
  return {above_standard_streams(first), above_standard_streams(second)};
}

bool Channel::send(std::string_view message) {
  const uint64_t size = message.size();
  std::string frame(reinterpret_cast<const char*>(&size), sizeof size);
  frame += message;
  const std::scoped_lock lock(sending_);
  for (std::string_view rest = frame; !rest.empty();) {
    const ssize_t count = ::send(socket_.number(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return false;
    rest.remove_prefix(std::max<ssize_t>(count, 0));
  }
  return true;
}

Channel::Status Channel::read(char* data, size_t size, std::optional<std::chrono::milliseconds> patience) {
  // Silence is counted in short waits, so that being suspended uses up only one of them.
  constexpr std::chrono::milliseconds kWait{250};
  for (std::chrono::milliseconds silence{0}; size != 0;) {
    const ssize_t count = ::recv(socket_.number(), data, size, patience ? MSG_DONTWAIT : 0);
    if (count > 0) {
      data += count;
      size -= count;
      silence = {};
    } else if (count < 0 && errno == EAGAIN) {
      pollfd readable{socket_.number(), POLLIN, 0};
      if (poll(&readable, 1, kWait.count()) == 0 && (silence += kWait) >= patience) return Status::silent;
    } else if (count == 0 || errno != EINTR) {
      return Status::closed;
    }
  }
  return Status::received;
}

Channel::Status Channel::receive(std::string& message, std::optional<std::chrono::milliseconds> patience) {
  uint64_t size = 0;
  Status status = read(reinterpret_cast<char*>(&size), sizeof size, patience);
  // The buffer grows with what really arrives, whatever size was claimed.
  constexpr uint64_t kPiece = 16 << 20;
  for (message.clear(); status == Status::received && message.size() < size;) {
    const size_t before = message.size();
    message.resize(before + std::min(size - before, kPiece));
    status = read(&message[before], message.size() - before, patience);
  }
  return status;
}

void Channel::finish_sending() { shutdown(socket_.number(), SHUT_WR); }

}  // namespace yoke
