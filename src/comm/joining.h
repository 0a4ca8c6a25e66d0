// From addresses to open cables.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "comm/address.h"
#include "comm/cable.h"
#include "comm/meeting.h"
#include "comm/relay.h"

namespace yoke {

// What one rank needs to reach the others.
struct Wiring {
  struct Strand {
    size_t cable = 0;
    Cable::Endpoint endpoint = 0;
    uint32_t weight = 1;
  };
  struct Peer {
    std::vector<Strand> strands;  // The one for small messages first.
    size_t neighbour = 0;         // The peer itself, or the first relay.
    std::optional<int> process;   // If it shares this machine, and no connection would break when it ends.
  };

  std::vector<std::unique_ptr<Cable>> cables;
  std::vector<Peer> peers;  // [size]
  std::unique_ptr<Relay> relay;
  std::vector<PeerLink> report;
};

class Joining {
 public:
  Joining(const GroupOptions& options, const std::atomic<bool>& cancelled);

  const Address& own() const { return own_; }
  const std::vector<std::string>& notices() const { return notices_; }

  // Refuses addresses that do not belong with this rank's.
  std::vector<Address> parse(const std::vector<std::string>& texts) const;
  // Once only. The cables are connected, but have carried nothing yet. Keep this object until they have, since other
  // ranks take its end for a failure while they are still joining.
  Wiring join(const std::vector<Address>& addresses);

 private:
  Wiring join_locally(const std::vector<Address>& addresses);
  Wiring join_across_machines(const std::vector<Address>& addresses);
  void add_notices(const std::vector<PeerLink>& report);

  Address own_;
  std::vector<std::string> notices_;
  // One or the other, or neither in a group of one.
  std::unique_ptr<Cable> local_cable_;
  std::optional<Meeting> meeting_;
};

}  // namespace yoke
