#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <string_view>

#include "base/descriptors.h"

namespace yoke {

Descriptor open_socket(int family, int type) {
  return Descriptor(socket(family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

Descriptor accept_connection(const Descriptor& listener) {
  return Descriptor(accept4(listener.number(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

std::pair<Descriptor, Descriptor> open_socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return {};
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

std::pair<Descriptor, Descriptor> open_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return {};
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

// BBR mistakes the queue that a sum's opposite direction builds for a slow link, and leaves a fifth of a cable unused.
// Where it is the system's congestion control, the socket gets one that reacts to loss instead.
void prepare_for_bulk(int socket) {
  std::array<char, 32> current{};
  socklen_t length = current.size() - 1;
  getsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, current.data(), &length);
  if (!std::string_view(current.data()).starts_with("bbr")) return;
  for (const std::string_view name : {"cubic", "reno"}) {  // Any user may choose the last.
    if (setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, name.data(), static_cast<socklen_t>(name.size())) == 0) return;
  }
}

}  // namespace yoke
