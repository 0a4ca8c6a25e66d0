// What the head and a rank tell each other in a calibration, inside the control messages Calibrate and Calibrated.
#pragma once

#include <vector>

#include "cluster/calibration_probe.h"
#include "cluster/group_timing.h"
#include "program/backend.h"

namespace yoke::calibration {

inline constexpr uint32_t kProtocolVersion = 2;

// Every rank gets as many probes and trials as the others, though perhaps of other sizes.
struct Request {
  std::string device;
  BackendOptions options;  // Each probe has limits of its own.
  std::vector<Probe> probes;
  double seconds_for_a_trial = 0;
  // Whether some ranks share a machine, and whether this is the one of its machine that is also timed by itself.
  bool has_lone_turns = false, takes_lone_turn = false;

  void fields(auto& visit) { visit(device, options, probes, seconds_for_a_trial, has_lone_turns, takes_lone_turn); }
};

// The mean time of a Step of `tokens` from `position` on.
struct Timing {
  size_t tokens = 0, position = 0;
  double together_s = 0;  // While all ranks run theirs.
  double alone_s = 0;     // While the machine's other ranks wait, or 0.

  void fields(auto& visit) { visit(tokens, position, together_s, alone_s); }
};

// How other work, or a quota, takes the processor away from a rank.
struct Interruptions {
  double availability = 1;  // The part of the time in which it runs.
  double wait_s = 0;        // From any moment until it does, on average.

  void fields(auto& visit) { visit(availability, wait_s); }
};

struct Findings {
  Interruptions interruptions;
  std::vector<std::vector<Timing>> timings;  // [probe][trial]
  std::vector<ExchangeSpeed> links;          // To each rank; this one's own is empty.
  double relay_s = 0;       // Of a round in which each rank runs the first trial of kRelayedProbe, and wakes the next.
  double extra_peer_s = 0;  // What each rank past the second adds to a small sum.

  void fields(auto& visit) { visit(interruptions, timings, links, relay_s, extra_peer_s); }
};

}  // namespace yoke::calibration
