#include "comm/probes.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "base/descriptors.h"

namespace yoke {
namespace {

// The longer time covers one lost SYN. The shorter applies once the peer has been reached some other way.
constexpr Seconds kConnectTime{1.5}, kSpareConnectTime{0.3}, kAnswerTime{2};
// Strangers that connect and say nothing must not use up the process's descriptors.
constexpr size_t kMostVisitors = 256;

struct Knock {
  Secret secret{};
  uint64_t rank = 0;

  void fields(auto& visit) { visit(secret, rank); }
};

Descriptor open_probe() {
  Descriptor opened = open_socket(AF_INET, SOCK_STREAM);
  if (opened.number() < 0) fail("cannot open a socket to probe the links: {}", system_error_text());
  const int on = 1;
  setsockopt(opened.number(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);  // Accepted sockets inherit it.
  return opened;
}

sockaddr_in door_of(const std::vector<Port>& ports, size_t index) {
  sockaddr_in door{.sin_family = AF_INET, .sin_port = htons(ports[index].door)};
  inet_pton(AF_INET, index == kLocalPort ? kLoopbackAddress : ports[index].address.c_str(), &door.sin_addr);
  return door;
}

sockaddr_in own_end(const Descriptor& socket) {
  sockaddr_in end{};
  socklen_t length = sizeof end;
  getsockname(socket.number(), reinterpret_cast<sockaddr*>(&end), &length);
  return end;
}

bool say(const Descriptor& socket, const std::string& bytes) {
  return send(socket.number(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == static_cast<ssize_t>(bytes.size());
}

// Reads until `heard` has `wanted` bytes, and no further. Returns false if the connection has ended.
bool hear_up_to(const Descriptor& socket, std::string& heard, size_t wanted) {
  std::string more(wanted - heard.size(), '\0');
  const ssize_t length = recv(socket.number(), more.data(), more.size(), 0);
  if (length > 0) heard.append(more, 0, static_cast<size_t>(length));
  return length > 0 || (length < 0 && (errno == EAGAIN || errno == EINTR));
}

}  // namespace

Doors::Doors(std::vector<Port>& ports) {
  for (size_t index = 0; index < ports.size(); ++index) {
    Port& port = ports[index];
    if (index != kLocalPort && port.transport != Transport::tcp) continue;
    Descriptor socket = open_probe();
    const sockaddr_in door = door_of(ports, index);
    // An interface that has just gone away is no reason to give up the others.
    if (bind(socket.number(), reinterpret_cast<const sockaddr*>(&door), sizeof door) != 0) continue;
    if (listen(socket.number(), SOMAXCONN) != 0) continue;
    port.door = ntohs(own_end(socket).sin_port);
    port.knock = new_secret();
    port.answer = new_secret();
    doors_.push_back({std::move(socket), port.knock, port.answer});
  }
}

void Doors::advance(Gossip& gossip, size_t size) {
  std::erase_if(visitors_, [&](Visitor& visitor) { return hear(visitor, gossip, size); });
  for (size_t door = 0; door < doors_.size(); ++door) {
    for (size_t count = 0; count < kMostVisitors; ++count) {
      Visitor visitor{accept_connection(doors_[door].socket), door};
      if (visitor.socket.number() < 0) break;
      if (hear(visitor, gossip, size)) continue;
      if (visitors_.size() == kMostVisitors) visitors_.erase(visitors_.begin());
      visitors_.push_back(std::move(visitor));
    }
  }
}

bool Doors::hear(Visitor& visitor, Gossip& gossip, size_t size) const {
  if (!hear_up_to(visitor.socket, visitor.heard, sizeof(Knock))) return true;
  if (visitor.heard.size() < sizeof(Knock)) return false;
  const auto knock = from_bytes<Knock>(visitor.heard);
  const Door& door = doors_[visitor.door];
  if (same_secret(knock.secret, door.knock) && knock.rank < size && say(visitor.socket, to_bytes(door.answer))) {
    gossip.adopt(knock.rank, std::move(visitor.socket));
  }
  return true;
}

void Doors::list_sockets(std::vector<pollfd>& sockets) const {
  for (const Door& door : doors_) sockets.push_back({door.socket.number(), POLLIN});
  for (const Visitor& visitor : visitors_) sockets.push_back({visitor.socket.number(), POLLIN});
}

Calls::Calls(size_t rank, const std::vector<Address>& addresses)
    : rank_(rank), addresses_(addresses), has_answered_(addresses.size()) {
  for (uint32_t peer = 0; peer < addresses.size(); ++peer) {
    const std::vector<Port>& ports = addresses[peer].ports;
    const bool is_near = addresses[peer].host == addresses[rank].host;
    for (uint32_t index = 0; index < ports.size(); ++index) {
      if (peer == rank || ports[index].door == 0 || is_near != (index == kLocalPort)) continue;
      Call& call = calls_.emplace_back();
      call.reach = {peer, index};
      call.socket = open_probe();
      const sockaddr_in door = door_of(ports, index);
      if (connect(call.socket.number(), reinterpret_cast<const sockaddr*>(&door), sizeof door) == 0) continue;
      if (errno == EINPROGRESS) continue;
      call.reach.failure = system_error_text();
      call.socket = {};
    }
  }
}

std::optional<size_t> Calls::advance(Gossip& gossip, const std::vector<bool>& is_present) {
  std::optional<size_t> awaited;
  for (Call& call : calls_) {
    if (call.socket.number() < 0) continue;
    if (!call.has_knocked) knock(call);
    if (call.has_knocked) listen_for_answer(call, gossip, is_present[call.reach.peer]);
    if (!call.reach.failure.empty()) call.socket = {};
    if (call.socket.number() >= 0) awaited = call.reach.peer;
  }
  return awaited;
}

void Calls::knock(Call& call) {
  const Port& port = addresses_[call.reach.peer].ports[call.reach.remote_port];
  // Sending is also how to learn whether a connection has been made, or why not.
  call.has_knocked = say(call.socket, to_bytes(Knock{port.knock, rank_}));
  if (call.has_knocked) return;
  if (errno != EAGAIN && errno != ENOTCONN) {
    call.reach.failure = system_error_text();
  } else if (Clock::now() - start_ > (has_answered_[call.reach.peer] ? kSpareConnectTime : kConnectTime)) {
    call.reach.failure = "no answer";
  }
}

void Calls::listen_for_answer(Call& call, Gossip& gossip, bool is_present) {
  Reach& reach = call.reach;
  const bool is_open = hear_up_to(call.socket, call.heard, sizeof(Secret));
  if (is_open && call.heard.size() < sizeof(Secret)) {
    // The system accepts calls for a rank that is late, so silence means nothing until it is known to be there.
    if (is_present && !call.answer_due) {
      call.answer_due = Clock::now() + std::chrono::duration_cast<Clock::duration>(kAnswerTime);
    }
    if (call.answer_due && Clock::now() > *call.answer_due) reach.failure = "something else listens there";
    return;
  }
  if (!is_open ||
      !same_secret(from_bytes<Secret>(call.heard), addresses_[reach.peer].ports[reach.remote_port].answer)) {
    reach.failure = is_open ? "something else listens there" : "the call was cut off";
    return;
  }

  if (reach.remote_port != kLocalPort) {
    const std::vector<Port>& ports = addresses_[rank_].ports;
    const in_addr_t source = own_end(call.socket).sin_addr.s_addr;
    while (reach.local_port < ports.size() && door_of(ports, reach.local_port).sin_addr.s_addr != source) {
      ++reach.local_port;
    }
    if (reach.local_port == ports.size()) reach.failure = "its route starts at no interface's address";
  }
  has_answered_[reach.peer] = true;
  gossip.adopt(reach.peer, std::move(call.socket));
}

void Calls::list_sockets(std::vector<pollfd>& sockets) const {
  for (const Call& call : calls_) {
    if (call.socket.number() < 0) continue;
    sockets.push_back({call.socket.number(), static_cast<short>(call.has_knocked ? POLLIN : POLLOUT)});
  }
}

std::vector<Reach> Calls::outcomes() const {
  std::vector<Reach> reaches;
  reaches.reserve(calls_.size());
  for (const Call& call : calls_) reaches.push_back(call.reach);
  return reaches;
}

}  // namespace yoke
