#include "cluster/stream.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "base/error.h"

namespace yoke {
namespace {

Stream::Transfer outcome(ssize_t count, short event) {
  if (count >= 0) return {static_cast<size_t>(count)};
  return {0, errno == EAGAIN || errno == EINTR ? event : short{0}};
}

}  // namespace

// macOS would ignore MSG_DONTWAIT on a send.
Stream::Stream(Descriptor socket) : socket_(std::move(socket)) { fcntl(socket_.number(), F_SETFL, O_NONBLOCK); }

Stream::Transfer Stream::read(std::span<char> destination) {
  return outcome(::recv(socket_.number(), destination.data(), destination.size(), 0), POLLIN);
}

Stream::Transfer Stream::write(std::string_view bytes) {
  return outcome(::send(socket_.number(), bytes.data(), bytes.size(), MSG_NOSIGNAL), POLLOUT);
}

bool Stream::await(short events, int milliseconds) const {
  pollfd wanted{socket_.number(), events, 0};
  int count = 0;
  while ((count = poll(&wanted, 1, milliseconds)) < 0 && errno == EINTR) {
  }
  return count != 0;
}

Descriptor duplicate(const Descriptor& socket) {
  Descriptor copy(fcntl(socket.number(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  if (copy.number() < 0) fail("cannot make a control channel: {}", system_error_text());
  return copy;
}

}  // namespace yoke
