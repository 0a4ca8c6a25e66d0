#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "comm/cable.h"
#include "comm/tags.h"

namespace yoke {

// How long a closing rank waits in silence for relayed peers to close too. A cable that carries several ranks' messages
// would otherwise be cut under the slowest of them.
inline constexpr Seconds kRelayLinger{1};

// Passes on messages between ranks that have no link. It has cables and a thread of its own, so it works whatever its
// rank is doing, and it sleeps when there is nothing to pass on.
class Relay {
 public:
  struct Neighbour {
    size_t rank = 0;
    Cable* cable = nullptr;
    Cable::Endpoint endpoint = 0;
  };
  struct Duty {
    Flow flow;
    Neighbour from, to;
  };

  // The cables must be ones that can sleep.
  Relay(size_t rank, std::vector<std::unique_ptr<Cable>> cables, const std::vector<Duty>& duties);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay() { finish({}); }

  void stop_listening() const;
  // Tells the ranks that it serves of `failure`. Without one, it first serves them until they close or fall silent.
  void finish(const std::string& failure);

 private:
  struct Parcel {
    uint64_t tag = 0;
    std::vector<std::byte> storage;  // Only grows.
    size_t bytes = 0;
    std::optional<Cable::Transfer> transfer;
  };
  struct Queue {
    Duty duty;
    std::list<Parcel> arriving, leaving;  // Each oldest first.
    bool has_ended = false;               // Its farewell is on its way.
  };

  void serve();
  // These return whether anything happened.
  bool step();
  bool collect(Cable& cable);
  bool pass_on(Queue& queue);
  Parcel& append_parcel(std::list<Parcel>& list, uint64_t tag, size_t bytes);
  void send_first_arrival(Queue& queue);
  // Sends a farewell in the name of the queue's sender.
  void end(Queue& queue, const std::string& reason);
  bool has_parcels() const;
  void pause() const;

  size_t rank_;
  std::map<uint64_t, Queue> queues_;  // By the flow's bits of a tag.
  std::list<Parcel> spare_, abandoned_;
  std::vector<std::unique_ptr<Cable>> owned_cables_;  // Destroyed before the parcels that they may still hold.
  std::vector<Cable*> cables_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace yoke
