// Telling slow work from none. Each rank watches its own compute thread and sends Pulses, and the head reads them
// together. Neither needs a back end's help, so a rank that is stuck inside NCCL or MLX is found like any other.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "cluster/fault.h"
#include "cluster/gauges.h"
#include "comm/activity.h"

namespace yoke {

struct Pulse {
  enum class State : uint8_t {
    idle,     // It waits for the head.
    waiting,  // It waits in its Group.
    working,
    blocked,  // It should be running, and is not.
  };

  State state = State::idle;
  double seconds = 0;    // For which it has got no further.
  double excused_s = 0;  // So many of them are to be expected.
  uint64_t orders = 0;   // Of the head, such as Steps, that it has carried out in this Group.
  GroupActivity::Wait wait;
  Gauges gauges;

  void fields(auto& visit) { visit(state, seconds, excused_s, orders, wait, gauges); }

  bool exceeds(Seconds deadline) const { return seconds - excused_s >= deadline.count(); }
};

// A rank's end: makes Pulses of what it sees of itself, several times a second.
class Vitals {
 public:
  enum class Task : uint8_t {
    none,
    joining,  // This has deadlines of its own.
    loading,  // Or anything else that is no Step, and may wait for a disk.
    step,
  };

  struct Sight {
    Task task = Task::none;
    bool has_mail = false;  // A message from the head waits to be read.
    uint64_t messages = 0;  // Taken from the head so far.
    uint64_t orders = 0;
    GroupActivity group;
    double cpu_s = 0;         // Used so far, other than for watching.
    uint64_t disk_reads = 0;  // So far.
    double allowance_s = 0;   // For the Step.
    // How many compute the Step. 0 if a device does, and the host's processor time therefore means nothing.
    size_t threads = 0;
  };

  // `elapsed` is since the previous sight.
  Pulse take(const Sight& sight, Seconds elapsed);

 private:
  Sight previous_;
  double still_s_ = 0, lifeless_s_ = 0;  // Since the last progress, and since the last sign of life.
  double spent_s_ = 0;                   // On work, since the last progress.
};

// The head's end.
struct Standstill {
  FaultKind kind;
  std::optional<size_t> rank;
  std::string message;  // It goes after the rank's name, if there is a rank.
};

// `pulses` are the latest of each rank, or null where that is out of date. A rank that is blocked is a standstill by
// itself. Otherwise all must be overdue, waiting or idle, since one that is at work may be what the others wait for.
std::optional<Standstill> find_standstill(std::span<const Pulse* const> pulses, Seconds deadline);

}  // namespace yoke
