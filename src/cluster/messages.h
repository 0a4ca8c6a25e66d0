// The control protocol between the head and a rank.
//
//   head: Join        rank: Listening
//   head: Connect     rank: Joined
//   head: Load        rank: Report, once it is ready. Before that, a remote rank and the head exchange Parcels
//   head: Halt        rank: Halted, having dropped its work and left its Group. Then it may Join again
//   head: Resume      rank: Report. In place of a Load, for one that has kept its share
//   head: Step        rank: StepResult, from the first rank of the last stage only
//   head: AskReport   rank: Report
//   head: Measure     rank: Measurements
//   head: Calibrate   rank: Calibrated
//
// At any time a rank may send a Pulse, or a Failure, after which it ignores all but a Halt. It ends when the channel
// closes. Heartbeats are between the head and a `yoke node`, which passes other messages on, to its rank and from it.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "checkpoint/model_source.h"
#include "cluster/accounts.h"
#include "cluster/group_timing.h"
#include "cluster/pulse.h"
#include "program/backend.h"

namespace yoke {

inline constexpr uint32_t kControlProtocolVersion = 5;
inline constexpr std::chrono::milliseconds kHeartbeatPeriod{500};
// For a node's answer before there is a rank, and after which a dismissed rank is killed.
inline constexpr std::chrono::seconds kSilenceLimit{10}, kTimeToLeave{2};

// As in GroupOptions.
struct Join {
  size_t rank = 0, size = 1;
  Transport transport = Transport::automatic;
  double deadline_s = 0;
  bool spans_machines = false;
  std::vector<std::string> hints;
  double fault_deadline_s = 0;

  void fields(auto& visit) { visit(rank, size, transport, deadline_s, spans_machines, hints, fault_deadline_s); }
};

struct Connect {
  std::vector<std::string> addresses;

  void fields(auto& visit) { visit(addresses); }
};

struct Load {
  ModelSource model;  // A remote rank opens none of its paths.
  Share share;
  Range first_team, last_team;
  std::string device;
  BackendOptions options;
  bool wants_power = false;  // In its Gauges.

  void fields(auto& visit) { visit(model, share, first_team, last_team, device, options, wants_power); }
};

struct Resume {
  void fields(auto& /*visit*/) {}
};

struct Halt {
  uint64_t serial = 0;
  bool restarts = false;  // Then it is for the node, which answers it and replaces its rank's process.

  void fields(auto& visit) { visit(serial, restarts); }
};

struct Halted {
  uint64_t serial = 0;

  void fields(auto& visit) { visit(serial); }
};

struct Measure {
  std::vector<uint64_t> sum_bytes;

  void fields(auto& visit) { visit(sum_bytes); }
};

struct Listening {
  std::string address;

  void fields(auto& visit) { visit(address); }
};

struct Joined {
  std::vector<PeerLink> links;
  std::vector<std::string> notices;

  void fields(auto& visit) { visit(links, notices); }
};

struct Measurements {
  std::vector<PairSpeed> pairs;     // To each higher rank.
  std::vector<double> sum_seconds;  // For each size, or for the first few if the links are slow.

  void fields(auto& visit) { visit(pairs, sum_seconds); }
};

// These two hold the Request and the Findings of calibration_protocol.h.
struct Calibrate {
  std::string request;

  void fields(auto& visit) { visit(request); }
};

struct Calibrated {
  std::string findings;

  void fields(auto& visit) { visit(findings); }
};

// A message of cluster/shipping.
struct Parcel {
  std::string bytes;

  void fields(auto& visit) { visit(bytes); }
};

struct Heartbeat {
  void fields(auto& /*visit*/) {}
};

struct Failure {
  std::string message;
  FaultKind kind = FaultKind::error;  // With `link`, another rank probably knows better what happened.

  void fields(auto& visit) { visit(message, kind); }
};

using HeadMessage =
    std::variant<Load, Connect, Step, AskReport, Heartbeat, Parcel, Join, Measure, Calibrate, Halt, Resume>;
using RankMessage = std::variant<Listening, Report, StepResult, Heartbeat, Failure, Parcel, Joined, Measurements,
                                 Calibrated, Halted, Pulse>;

// A message is the protocol's version, the index of its kind and its fields.
std::string encode(const HeadMessage& message);
std::string encode(const RankMessage& message);
HeadMessage decode_head_message(std::string_view bytes);
RankMessage decode_rank_message(std::string_view bytes);
// Decodes no other kind of message, and does not throw.
std::optional<Halt> as_halt(std::string_view bytes);

}  // namespace yoke
