// Finds out which addresses lead to which ranks. Several machines can have the same private address, so a connection
// counts only once each end has quoted a secret from the other's published address. Nothing here blocks.
#pragma once

#include <poll.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/file.h"
#include "comm/address.h"
#include "comm/gossip.h"

namespace yoke {

// What came of calling one port of a peer.
struct Reach {
  uint32_t peer = 0, remote_port = 0;
  uint32_t local_port = 0;  // The one that the system routed the call through, if there is no failure.
  std::string failure;

  void fields(auto& visit) { visit(peer, remote_port, local_port, failure); }
};

// The listening side.
class Doors {
 public:
  // Listens on the local port and on each TCP one, and writes their doors and secrets into them.
  explicit Doors(std::vector<Port>& ports);

  // Hands callers that know the secret, and claim a rank below `size`, to `gossip`.
  void advance(Gossip& gossip, size_t size);
  void list_sockets(std::vector<pollfd>& sockets) const;

 private:
  struct Door {
    Descriptor socket;
    Secret knock, answer;
  };
  struct Visitor {
    Descriptor socket;
    size_t door = 0;
    std::string heard;
  };

  // Returns whether the visitor is done with.
  bool hear(Visitor& visitor, Gossip& gossip, size_t size) const;

  std::vector<Door> doors_;
  std::vector<Visitor> visitors_;  // Oldest first.
};

// The calling side: every door of every peer, all at once.
class Calls {
 public:
  Calls(size_t rank, const std::vector<Address>& addresses);

  // Hands answered calls to `gossip`. `is_present[peer]` says that the peer is known to be answering its doors.
  // Returns a peer for which some call has no outcome yet, if any.
  std::optional<size_t> advance(Gossip& gossip, const std::vector<bool>& is_present);
  void list_sockets(std::vector<pollfd>& sockets) const;
  std::vector<Reach> outcomes() const;

 private:
  struct Call {
    Reach reach;
    Descriptor socket;  // Closed once there is an outcome.
    bool has_knocked = false;
    std::string heard;
    std::optional<Clock::time_point> answer_due;
  };

  void knock(Call& call);
  void listen_for_answer(Call& call, Gossip& gossip, bool is_present);

  size_t rank_;
  const std::vector<Address>& addresses_;
  std::vector<Call> calls_;
  std::vector<bool> has_answered_;  // [ranks]
  Clock::time_point start_ = Clock::now();
};

}  // namespace yoke
