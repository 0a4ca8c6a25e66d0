#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <mutex>

#include "base/descriptors.h"

namespace yoke {
namespace {

// A descriptor can be marked only once it exists, so no thread may fork in between.
std::unique_lock<std::mutex> hold_forks_back() {
  static std::mutex mutex;
  constexpr auto kUnlock = [] { mutex.unlock(); };
  [[maybe_unused]] static const int kRegistered = pthread_atfork([] { mutex.lock(); }, kUnlock, kUnlock);
  return std::unique_lock(mutex);
}

Descriptor mark(int number, int status_flags) {
  if (number >= 0) {
    fcntl(number, F_SETFD, FD_CLOEXEC);
    fcntl(number, F_SETFL, status_flags);
  }
  return Descriptor(number);
}

}  // namespace

Descriptor open_socket(int family, int type) {
  const auto lock = hold_forks_back();
  return mark(socket(family, type, 0), O_NONBLOCK);
}

Descriptor accept_connection(const Descriptor& listener) {
  const auto lock = hold_forks_back();
  return mark(accept(listener.number(), nullptr, nullptr), O_NONBLOCK);
}

std::pair<Descriptor, Descriptor> open_socket_pair() {
  const auto lock = hold_forks_back();
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) return {};
  return {mark(ends[0], 0), mark(ends[1], 0)};
}

std::pair<Descriptor, Descriptor> open_pipe() {
  const auto lock = hold_forks_back();
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) return {};
  return {mark(ends[0], 0), mark(ends[1], 0)};
}

// macOS begins with 128 KiB, and a send that does not fit must wait for the other rank to poll.
void prepare_for_bulk(int socket) {
  const int bytes = 2 << 20;
  setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &bytes, sizeof bytes);
}

}  // namespace yoke
