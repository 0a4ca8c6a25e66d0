#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "comm/address.h"
#include "comm/gossip.h"
#include "comm/probes.h"

namespace yoke {

// The conversation in which the ranks of several machines agree on their links. It runs over the probes' connections.
// All ranks make the same calls in the same order.
class Meeting {
 public:
  // Starts to listen, and writes where into `ports`.
  Meeting(const GroupOptions& options, const std::atomic<bool>& cancelled, std::vector<Port>& ports);

  // Comes first. Gives what every rank reached, and stops listening. Throws if some rank is out of reach altogether.
  std::vector<std::vector<Reach>> explore(const std::vector<Address>& addresses);

  // Gives every rank's value. `meanwhile` is called every millisecond or so.
  template <class Value>
  std::vector<Value> gather(const Value& own, const std::function<void()>& meanwhile = {}) {
    std::vector<Value> values;
    for (const std::string& bytes : gather_bytes(to_bytes(own), meanwhile)) values.push_back(from_bytes<Value>(bytes));
    return values;
  }

  // Makes the others throw the same.
  void give_up(const std::string& reason) { gossip_.post_failure(reason); }

 private:
  std::vector<std::string> gather_bytes(const std::string& own, const std::function<void()>& meanwhile);
  // Keeps the conversation going until `awaited` names no rank.
  void wait_for(const std::function<std::optional<size_t>()>& awaited, Seconds poll_interval);

  size_t rank_, size_;
  Seconds deadline_;
  const std::atomic<bool>& cancelled_;
  uint32_t next_round_ = 0;
  Gossip gossip_;
  std::optional<Doors> doors_;
  std::optional<Calls> calls_;
};

}  // namespace yoke
