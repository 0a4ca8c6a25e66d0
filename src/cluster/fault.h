#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "base/error.h"

namespace yoke {

// For how long a rank, a node or a link may show no sign of life.
inline constexpr Seconds kDefaultFaultDeadline{5};

enum class FaultKind : uint8_t {
  error,   // A rank says that it cannot go on.
  crash,   // Its process ended.
  freeze,  // Its process sends no heartbeat.
  stall,   // It sends heartbeats, but its work gets no further.
  link,    // Ranks that are alive do not hear each other.
  node,    // The head has lost its connection to a node.
};
inline constexpr size_t kFaultKinds = 6;

std::string_view name_of(FaultKind kind);

struct Fault {
  FaultKind kind = FaultKind::error;
  std::optional<size_t> node;  // The culprit among all nodes, used or not, if it is one alone.
  std::string message;

  // Whether what the ranks were given to compute can be the cause.
  bool may_come_from_work() const {
    return kind == FaultKind::error || kind == FaultKind::crash || kind == FaultKind::stall;
  }
};

// What a wait for the ranks throws after a fault. The Steps in flight are lost.
class Disruption : public Error {
 public:
  using Error::Error;
};

}  // namespace yoke
