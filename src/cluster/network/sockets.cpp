#include "cluster/network/sockets.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <future>
#include <memory>

#include "base/descriptors.h"
#include "cluster/stream.h"

namespace yoke {
namespace {

std::unique_ptr<addrinfo, void (*)(addrinfo*)> resolve(const Endpoint& endpoint) {
  const addrinfo wanted{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error = getaddrinfo(endpoint.host.c_str(), std::to_string(endpoint.port).c_str(), &wanted, &found);
  if (error != 0) fail("cannot find the address of {}: {}; check the name", endpoint.host, gai_strerror(error));
  return {found, freeaddrinfo};
}

void switch_on(const Descriptor& socket, int level, int option) {
  const int on = 1;
  setsockopt(socket.number(), level, option, &on, sizeof on);
}

// Returns errno's value, or 0.
int connect_within(const Descriptor& socket, const addrinfo& address, std::chrono::milliseconds patience) {
  if (connect(socket.number(), address.ai_addr, address.ai_addrlen) == 0) return 0;
  if (errno != EINPROGRESS) return errno;
  if (!Stream(duplicate(socket)).await(POLLOUT, static_cast<int>(patience.count()))) return ETIMEDOUT;
  int error = 0;
  socklen_t size = sizeof error;
  getsockopt(socket.number(), SOL_SOCKET, SO_ERROR, &error, &size);
  return error;
}

Endpoint end_of(const Descriptor& socket, int (*get)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (get(socket.number(), address, &size) != 0 || getnameinfo(address, size, host.data(), host.size(), port.data(),
                                                               port.size(), NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return {"unknown", 0};
  }
  return {host.data(), static_cast<uint16_t>(std::stoul(port.data()))};
}

// True if `from` ended, and false if the copy failed or stalled.
bool copy_bytes(Stream& from, Stream& to, int patience_ms) {
  std::vector<char> buffer(256 << 10);
  while (true) {
    const Stream::Transfer read = from.read(buffer);
    if (read.bytes == 0 && read.awaited == 0) return true;
    if (read.bytes == 0 && !from.await(read.awaited, patience_ms)) return false;
    for (std::string_view rest(buffer.data(), read.bytes); !rest.empty();) {
      const Stream::Transfer written = to.write(rest);
      if (written.bytes == 0 && (written.awaited == 0 || !to.await(written.awaited, patience_ms))) return false;
      rest.remove_prefix(written.bytes);
    }
  }
}

}  // namespace

Descriptor listen_on(const Endpoint& endpoint) {
  const auto addresses = resolve(endpoint);
  const addrinfo* address = addresses.get();
  // Where a name has both kinds of address, IPv4 is the one that discovery can announce.
  for (const addrinfo* each = address; each != nullptr && address->ai_family != AF_INET; each = each->ai_next) {
    if (each->ai_family == AF_INET) address = each;
  }
  Descriptor listener = open_socket(address->ai_family, SOCK_STREAM);
  switch_on(listener, SOL_SOCKET, SO_REUSEADDR);
  if (bind(listener.number(), address->ai_addr, address->ai_addrlen) != 0 ||
      listen(listener.number(), SOMAXCONN) != 0) {
    fail("cannot listen on {}: {}; choose another address or port with --listen", format_endpoint(endpoint),
         system_error_text());
  }
  return listener;
}

Descriptor accept_from(const Descriptor& listener) {
  Descriptor accepted = accept_connection(listener);
  switch_on(accepted, IPPROTO_TCP, TCP_NODELAY);
  return accepted;
}

Descriptor connect_to(const Endpoint& endpoint, std::chrono::milliseconds patience) {
  const auto addresses = resolve(endpoint);
  int error = 0;
  for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
    const Descriptor attempt = open_socket(address->ai_family, SOCK_STREAM);
    const int outcome = attempt.number() < 0 ? errno : connect_within(attempt, *address, patience);
    if (outcome == 0) {
      switch_on(attempt, IPPROTO_TCP, TCP_NODELAY);
      return duplicate(attempt);
    }
    if (error != ECONNREFUSED) error = outcome;
  }
  if (error == ECONNREFUSED) fail("nothing listens there; start `yoke node` on that machine, or check the port");
  errno = error;
  fail<Unreachable>("cannot connect: {}; check the cable, the address and the firewall", system_error_text());
}

Endpoint own_end(const Descriptor& socket) { return end_of(socket, getsockname); }

Endpoint other_end(const Descriptor& socket) { return end_of(socket, getpeername); }

void join_sockets(const Descriptor& first, const Descriptor& second, std::chrono::milliseconds patience) {
  Stream one(duplicate(first)), other(duplicate(second));
  const auto pass = [patience](Stream& from, Stream& to) {
    const bool has_ended = copy_bytes(from, to, static_cast<int>(patience.count()));
    shutdown(to.socket().number(), has_ended ? SHUT_WR : SHUT_RDWR);
    if (!has_ended) shutdown(from.socket().number(), SHUT_RDWR);
  };
  const std::future<void> back = std::async(std::launch::async, [&] { pass(other, one); });
  pass(one, other);
  back.wait();
}

}  // namespace yoke
