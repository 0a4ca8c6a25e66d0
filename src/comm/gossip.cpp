#include "comm/gossip.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "comm/address.h"

namespace yoke {
namespace {

constexpr uint32_t kFailureRound = ~uint32_t{0};
constexpr uint64_t kLongestPost = uint64_t{16} << 20;

struct Heading {
  uint32_t round = 0, author = 0;
  uint64_t length = 0;

  void fields(auto& visit) { visit(round, author, length); }
};

std::string frame(std::pair<uint32_t, uint32_t> key, const std::string& bytes) {
  return to_bytes(Heading{key.first, key.second, bytes.size()}) + bytes;
}

}  // namespace

void Gossip::adopt(size_t peer, Descriptor socket) {
  Connection& connection = connections_.emplace_back(Connection{peer, std::move(socket)});
  if (speaker_to(peer) == &connection) catch_up(connection);
}

void Gossip::post(uint32_t round, const std::string& bytes) {
  record({round, static_cast<uint32_t>(rank_)}, bytes, rank_);
}

const std::string* Gossip::find(uint32_t round, size_t author) const {
  const auto found = posts_.find({round, static_cast<uint32_t>(author)});
  return found == posts_.end() ? nullptr : &found->second;
}

void Gossip::post_failure(const std::string& reason) {
  post(kFailureRound, reason);
  advance();
}

void Gossip::advance() {
  for (Connection& connection : connections_) {
    if (!connection.has_ended) read(connection);
  }
  for (Connection& connection : connections_) {
    if (connection.has_ended || connection.outbox.empty()) continue;
    const ssize_t sent =
        send(connection.socket.number(), connection.outbox.data(), connection.outbox.size(), MSG_NOSIGNAL);
    if (sent > 0) connection.outbox.erase(0, static_cast<size_t>(sent));
  }
}

void Gossip::list_sockets(std::vector<pollfd>& sockets) const {
  for (const Connection& connection : connections_) {
    if (connection.has_ended) continue;
    sockets.push_back(
        {connection.socket.number(), static_cast<short>(POLLIN | (connection.outbox.empty() ? 0 : POLLOUT))});
  }
}

std::optional<size_t> Gossip::peer_with_unsent() const {
  for (const Connection& connection : connections_) {
    if (!connection.has_ended && !connection.outbox.empty()) return connection.peer;
  }
  return std::nullopt;
}

void Gossip::require_intact() const {
  if (const auto failure = posts_.lower_bound({kFailureRound, 0}); failure != posts_.end()) {
    throw PeerError(failure->second);
  }
  for (const Connection& connection : connections_) {
    const auto replaces = [&](const Connection& other) { return other.peer == connection.peer && !other.has_ended; };
    if (connection.has_ended && std::ranges::none_of(connections_, replaces)) {
      fail<PeerError>("lost rank {} while the ranks were joining; see whether it crashed or was killed",
                      connection.peer);
    }
  }
}

void Gossip::record(Key key, const std::string& bytes, size_t source) {
  if (!posts_.try_emplace(key, bytes).second) return;
  const std::string framed = frame(key, bytes);
  for (size_t peer = 0; peer < size_; ++peer) {
    Connection* connection = speaker_to(peer);
    if (connection != nullptr && peer != source && peer != key.second) connection->outbox += framed;
  }
}

void Gossip::read(Connection& connection) {
  std::array<char, 16384> buffer;
  ssize_t length = 0;
  while ((length = recv(connection.socket.number(), buffer.data(), buffer.size(), 0)) > 0) {
    connection.inbox.append(buffer.data(), static_cast<size_t>(length));
  }
  bool has_ended = length == 0 || (errno != EAGAIN && errno != EINTR);

  while (connection.inbox.size() >= sizeof(Heading)) {
    const auto heading = from_bytes<Heading>(std::string_view(connection.inbox).substr(0, sizeof(Heading)));
    if (heading.author >= size_ || heading.length > kLongestPost) {
      has_ended = true;
      break;
    }
    if (connection.inbox.size() < sizeof(Heading) + heading.length) break;
    record({heading.round, heading.author}, connection.inbox.substr(sizeof(Heading), heading.length), connection.peer);
    connection.inbox.erase(0, sizeof(Heading) + heading.length);
  }

  if (!has_ended) return;
  // A caller may give up on a slow connection just as it is accepted here, and what was written to it is then lost.
  const bool was_speaker = speaker_to(connection.peer) == &connection;
  connection.has_ended = true;
  if (Connection* next = speaker_to(connection.peer); was_speaker && next != nullptr) catch_up(*next);
}

Gossip::Connection* Gossip::speaker_to(size_t peer) {
  const auto found =
      std::ranges::find_if(connections_, [&](const Connection& one) { return one.peer == peer && !one.has_ended; });
  return found == connections_.end() ? nullptr : &*found;
}

void Gossip::catch_up(Connection& connection) {
  for (const auto& [key, bytes] : posts_) connection.outbox += frame(key, bytes);
}

}  // namespace yoke
