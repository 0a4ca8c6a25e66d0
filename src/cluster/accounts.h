// What the head can ask a rank about itself, and the answers.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace yoke {

// Every rank must get the same, with no Step in flight: to open and close an account, they talk to each other.
struct AskReport {
  enum class Action : uint8_t { none, open_account, close_account };

  Action action = Action::none;
  // For opening.
  uint64_t prompt_tokens = 0;  // A Step that reads any position below this is prefill.
  bool wants_trace = false;

  void fields(auto& visit) { visit(action, prompt_tokens, wants_trace); }
};

enum class Phase : uint8_t { prefill, decode };
inline constexpr size_t kPhases = 2;

// Here and below, a moment is in seconds on the clock of rank 0.
struct PhaseAccount {
  uint64_t steps = 0, exchanges = 0, bytes_sent = 0;
  double begin = 0, end = 0;  // Of the first Step and of the last.
  double computing_s = 0;     // In Steps but outside the Group.
  double exchanging_s = 0;    // In the Group, up to what the same exchanges take when no rank is late.

  void fields(auto& visit) { visit(steps, exchanges, bytes_sent, begin, end, computing_s, exchanging_s); }
};

struct TraceSpan {
  enum class Kind : uint8_t { prefill, decode, all_sum, all_gather, post, send, receive };

  Kind kind = Kind::prefill;
  uint32_t peer = 0;  // Of a message.
  uint64_t size = 0;  // A Step's tokens, or an exchange's bytes.
  double begin = 0, end = 0;

  void fields(auto& visit) { visit(kind, peer, size, begin, end); }
};

// The readings of one energy sensor.
struct EnergyTrack {
  std::string id;  // Equal for the ranks of one machine that read the same sensor.
  std::string name, covers;
  bool is_whole_machine = false;        // Then it includes what the machine's other sensors measure.
  std::vector<double> moments, joules;  // Rising, and equally many.

  void fields(auto& visit) { visit(id, name, covers, is_whole_machine, moments, joules); }
};

// What a rank did between the opening and the closing of an account.
struct Account {
  std::array<PhaseAccount, kPhases> phases;
  std::vector<EnergyTrack> energy;
  std::vector<std::string> energy_notes;  // Why some sensor is not among them.
  uint64_t device_memory_bytes = 0;       // In use on the rank's GPU, by all processes; 0 if unknown.
  double clock_error_s = 0;               // The most by which a moment can be off.
  std::vector<TraceSpan> trace;
  bool is_trace_cut = false;

  void fields(auto& visit) {
    visit(phases, energy, energy_notes, device_memory_bytes, clock_error_s, trace, is_trace_cut);
  }
};

struct Report {
  std::string device, transport;
  uint64_t peak_memory_bytes = 0, bytes_sent = 0, expert_bytes_sent = 0;
  Account account;  // Empty unless one was closed.

  void fields(auto& visit) { visit(device, transport, peak_memory_bytes, bytes_sent, expert_bytes_sent, account); }
};

}  // namespace yoke
