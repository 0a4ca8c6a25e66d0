// A Cable over plain TCP sockets, for systems without UCX. Each of two workers calls the other, and sends only over
// the connection that it made.
#include "comm/cable.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <deque>

#include "base/descriptors.h"
#include "comm/secret.h"
#include "comm/sockets/streams.h"

namespace yoke {
namespace {

using sockets::Heading;
using sockets::Message;

// Strangers that connect and say nothing must not use up the process's descriptors.
constexpr size_t kMostCallers = 256;
constexpr size_t kScratchBytes = size_t{80} << 10;  // Holds the largest direct sum and its heading.

// Its bytes are a worker's address.
struct Place {
  uint32_t host = 0, port = 0;  // In network order.
  Secret secret{};

  bool operator==(const Place&) const = default;
  sockaddr_in socket_address() const {
    return {.sin_family = AF_INET, .sin_port = static_cast<in_port_t>(port), .sin_addr = {host}};
  }
};

// The first message of a connection.
struct Greeting {
  Secret admission{};  // The secret of the worker that is called.
  Place caller;
};

struct Visitor {
  struct Opening {
    Heading heading;
    Greeting greeting;
  };

  Descriptor socket;
  std::array<std::byte, sizeof(Opening)> heard{};
  size_t heard_bytes = 0;
};

struct Peer {
  Place place;
  Greeting greeting;
  bool is_called = false, has_called = false;
  sockets::Outflow out;
  sockets::Inflow in;
};

const sockaddr* generic(const sockaddr_in& address) { return reinterpret_cast<const sockaddr*>(&address); }

// Binding makes a connection leave by the port's own cable.
Descriptor open_bound_socket(const Port& port) {
  Descriptor opened = open_socket(AF_INET, SOCK_STREAM);
  const sockaddr_in address = Place{.host = inet_addr(port.address.c_str())}.socket_address();
  if (opened.number() < 0 || bind(opened.number(), generic(address), sizeof address) != 0) {
    fail("cannot open a socket on {}: {}", describe(port), system_error_text());
  }
  return opened;
}

}  // namespace

std::string_view cable_library() { return "plain sockets"; }
bool has_transport(Transport transport) { return transport == Transport::tcp; }

struct Cable::Worker {
  Endpoint find_peer(const Place& place) {
    const auto known = std::ranges::find(peers, place, &Peer::place);
    if (known != peers.end()) return static_cast<Endpoint>(known - peers.begin());
    peers.emplace_back().place = place;
    return peers.size() - 1;
  }

  // Returns whether it is dealt with, be it let in or not.
  bool hear(Visitor& visitor) {
    const std::span<std::byte> rest = std::span(visitor.heard).subspan(visitor.heard_bytes);
    const ssize_t count = recv(visitor.socket.number(), rest.data(), rest.size(), 0);
    if (count <= 0) return count == 0 || sockets::socket_fault() != nullptr;
    visitor.heard_bytes += count;
    if (visitor.heard_bytes < visitor.heard.size()) return false;
    const Greeting greeting = std::bit_cast<Visitor::Opening>(visitor.heard).greeting;
    if (!same_secret(greeting.admission, own.secret)) return true;
    Peer& peer = peers[find_peer(greeting.caller)];
    if (!std::exchange(peer.has_called, true)) peer.in.socket = std::move(visitor.socket);
    return true;
  }

  // Returns whether a worker was let in.
  bool admit() {
    const auto callers = std::ranges::count(peers, true, &Peer::has_called);
    std::erase_if(visitors, [&](Visitor& visitor) { return hear(visitor); });
    for (size_t count = 0; count < kMostCallers; ++count) {
      Visitor visitor{accept_connection(listener)};
      if (visitor.socket.number() < 0) break;
      if (hear(visitor)) continue;
      if (visitors.size() == kMostCallers) visitors.erase(visitors.begin());
      visitors.push_back(std::move(visitor));
    }
    return std::ranges::count(peers, true, &Peer::has_called) != callers;
  }

  // Two for each peer, and then the listener and the visitors. poll() passes over those that are closed.
  void list_sockets(std::vector<pollfd>& list) const {
    for (const Peer& peer : peers) {
      list.push_back({peer.in.socket.number(), POLLIN});
      list.push_back({peer.out.socket.number(), static_cast<short>(POLLIN | (peer.out.queue.empty() ? 0 : POLLOUT))});
    }
    list.push_back({listener.number(), POLLIN});
    for (const Visitor& visitor : visitors) list.push_back({visitor.socket.number(), POLLIN});
  }

  Place own;
  Descriptor listener;
  std::atomic<bool> is_listening = true;
  std::vector<Visitor> visitors;
  sockets::Mailbox mailbox;
  std::deque<Peer> peers;  // By endpoint.
  std::vector<pollfd> events;
  std::vector<std::byte> scratch = std::vector<std::byte>(kScratchBytes);
};

Cable::Cable(Port port, Waiting /*waiting*/) : port_(std::move(port)), worker_(std::make_unique<Worker>()) {
  worker_->listener = open_bound_socket(port_);
  sockaddr_in address{};
  socklen_t size = sizeof address;
  if (listen(worker_->listener.number(), SOMAXCONN) != 0 ||
      getsockname(worker_->listener.number(), reinterpret_cast<sockaddr*>(&address), &size) != 0) {
    fail("cannot listen on {}: {}", describe(port_), system_error_text());
  }
  worker_->own = {.host = address.sin_addr.s_addr, .port = address.sin_port, .secret = new_secret()};
}

Cable::~Cable() = default;

std::string Cable::worker_address() const { return {reinterpret_cast<const char*>(&worker_->own), sizeof(Place)}; }

Cable::Endpoint Cable::connect(std::string_view worker_address) {
  Place place;
  if (worker_address.size() != sizeof place)
    fail("found a worker's address of {} bytes, expected {}", worker_address.size(), sizeof place);
  std::memcpy(&place, worker_address.data(), sizeof place);
  const Endpoint endpoint = worker_->find_peer(place);
  Peer& peer = worker_->peers[endpoint];
  if (std::exchange(peer.is_called, true)) return endpoint;

  peer.out.socket = open_bound_socket(port_);
  const int socket = peer.out.socket.number(), on = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  prepare_for_bulk(socket);
  const sockaddr_in address = place.socket_address();
  if (::connect(socket, generic(address), sizeof address) != 0) peer.out.fault = sockets::socket_fault();
  peer.greeting = {place.secret, worker_->own};
  abandon(send(endpoint, 0, std::as_bytes(std::span(&peer.greeting, 1))));
  return endpoint;
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): UCX's must look.
bool Cable::uses_chosen_device(Endpoint /*endpoint*/) const { return true; }

const char* Cable::fault(Endpoint endpoint) const {
  // What a peer sent may still be on its way when the other connection has ended.
  const Peer& peer = worker_->peers[endpoint];
  return peer.has_called ? peer.in.fault : peer.out.fault;
}

void Cable::stop_listening() const {
  // Another thread may be polling the socket, so progress() closes it. On macOS it listens until then.
  shutdown(worker_->listener.number(), SHUT_RDWR);
  worker_->is_listening = false;
}

Cable::Transfer Cable::send(Endpoint endpoint, uint64_t tag, std::span<const std::byte> bytes) {
  sockets::Outflow& out = worker_->peers[endpoint].out;
  Message& message = worker_->mailbox.add_send(out.queue, tag, bytes);
  if (out.queue.size() == 1) out.write();
  return {&message, false};
}

Cable::Transfer Cable::receive(uint64_t tag, uint64_t tag_mask, std::span<std::byte> bytes) {
  return {&worker_->mailbox.add_receive(tag, tag_mask, bytes), true};
}

std::optional<Cable::Arrival> Cable::take_arrival() {
  Message* message = worker_->mailbox.first_unclaimed();
  if (message == nullptr) return std::nullopt;
  return Arrival{message, message->tag, message->length};
}

Cable::Transfer Cable::receive(const Arrival& arrival, std::span<std::byte> bytes) {
  return {&worker_->mailbox.claim(*static_cast<Message*>(arrival.message), bytes), true};
}

std::optional<Cable::Outcome> Cable::poll(Transfer transfer) {
  Message& message = *static_cast<Message*>(transfer.request);
  if (!message.has_ended) return std::nullopt;
  const Outcome outcome{message.error, message.tag, message.length};
  message.mailbox->release(message);
  return outcome;
}

void Cable::abandon(Transfer transfer) { worker_->mailbox.release(*static_cast<Message*>(transfer.request)); }

bool Cable::progress() {
  Worker& worker = *worker_;
  if (!worker.is_listening) {
    worker.listener = {};
    worker.visitors.clear();
  }
  worker.events.clear();
  worker.list_sockets(worker.events);
  if (::poll(worker.events.data(), worker.events.size(), 0) <= 0) return false;

  bool was_busy = false;
  std::span<const pollfd> events = worker.events;
  for (Peer& peer : worker.peers) {
    if (events[0].revents != 0) was_busy |= peer.in.read(worker.mailbox, worker.scratch);
    if ((events[1].revents & ~POLLOUT) != 0) {
      peer.out.check();
      was_busy = true;
    } else if (events[1].revents != 0) {
      was_busy |= peer.out.write();
    }
    events = events.subspan(2);
  }
  if (std::ranges::any_of(events, [](const pollfd& event) { return event.revents != 0; })) was_busy |= worker.admit();
  return was_busy;
}

void Cable::sleep(std::span<Cable* const> cables, Seconds longest) {
  thread_local std::vector<pollfd> events;
  events.clear();
  for (const Cable* cable : cables) cable->worker_->list_sockets(events);
  ::poll(events.data(), events.size(), static_cast<int>(longest.count() * 1000));
}

}  // namespace yoke
