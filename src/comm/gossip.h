#pragma once

#include <poll.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/file.h"

namespace yoke {

// Brings each rank's posts to all the others over whatever connections exist, so that ranks with no link between them
// still reach the same decisions. Nothing here blocks.
class Gossip {
 public:
  Gossip(size_t rank, size_t size) : rank_(rank), size_(size) {}

  // Takes a connection whose other end has proved to be `peer`.
  void adopt(size_t peer, Descriptor socket);

  // A rank posts once in each round.
  void post(uint32_t round, const std::string& bytes);
  // Null until it has arrived.
  const std::string* find(uint32_t round, size_t author) const;
  // Makes require_intact() throw `reason` on every rank, as far as it can be sent at once.
  void post_failure(const std::string& reason);

  void advance();
  void list_sockets(std::vector<pollfd>& sockets) const;
  std::optional<size_t> peer_with_unsent() const;
  // Throws if some rank has failed, or a neighbour has gone.
  void require_intact() const;

 private:
  using Key = std::pair<uint32_t, uint32_t>;  // The round and the author.
  struct Connection {
    size_t peer = 0;
    Descriptor socket;
    std::string inbox, outbox;
    bool has_ended = false;
  };

  void record(Key key, const std::string& bytes, size_t source);
  void read(Connection& connection);
  // The one of a peer's connections that this rank writes to, or null.
  Connection* speaker_to(size_t peer);
  void catch_up(Connection& connection);

  size_t rank_, size_;
  std::map<Key, std::string> posts_;
  std::vector<Connection> connections_;
};

}  // namespace yoke
