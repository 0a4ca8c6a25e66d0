// The control protocol between the head and a rank.
//
//   head: Load        rank: Joining
//   head: Connect     rank: Report, once it is ready
//   head: Step        rank: StepResult, from the first rank of the last stage only
//   head: AskReport   rank: Report
//
// At any time a rank may send a Heartbeat, or a Failure, after which it ends. It also ends when the channel closes.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "checkpoint/model_source.h"
#include "program/backend.h"

namespace yoke {

inline constexpr uint32_t kControlProtocolVersion = 1;
inline constexpr std::chrono::milliseconds kHeartbeatPeriod{500};

struct Load {
  ModelSource model;
  Share share;
  Range first_team, last_team;
  std::string device;
  BackendOptions options;
  Transport transport = Transport::automatic;

  void fields(auto& visit) { visit(model, share, first_team, last_team, device, options, transport); }
};

struct Connect {
  std::vector<std::string> addresses;

  void fields(auto& visit) { visit(addresses); }
};

struct AskReport {
  void fields(auto& /*visit*/) {}
};

struct Joining {
  std::string address;

  void fields(auto& visit) { visit(address); }
};

struct Report {
  std::string device, transport;
  uint64_t peak_memory_bytes = 0, bytes_sent = 0, expert_bytes_sent = 0;

  void fields(auto& visit) { visit(device, transport, peak_memory_bytes, bytes_sent, expert_bytes_sent); }
};

struct Heartbeat {
  void fields(auto& /*visit*/) {}
};

struct Failure {
  std::string message;
  bool blames_peer = false;  // Then another rank probably knows better what happened.

  void fields(auto& visit) { visit(message, blames_peer); }
};

using HeadMessage = std::variant<Load, Connect, Step, AskReport>;
using RankMessage = std::variant<Joining, Report, StepResult, Heartbeat, Failure>;

// A message is the protocol's version, the index of its kind and its fields.
std::string encode(const HeadMessage& message);
std::string encode(const RankMessage& message);
HeadMessage decode_head_message(std::string_view bytes);
RankMessage decode_rank_message(std::string_view bytes);

}  // namespace yoke
