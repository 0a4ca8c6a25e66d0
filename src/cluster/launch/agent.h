// `yoke launch --agent` is all that a host's shell is ever asked to run. What to do there comes on standard input, so
// that keys stay off command lines and no shell sees the user's words. When that input closes, the command is ended.
//
//   agent:    a greeting, as one line after whatever the shell's start-up files print
//   launcher: a Job, and then any amount of input for it
//   agent:    the command's output, log and exit status, as its own
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/interfaces.h"
#include "cluster/launch/mlx_environment.h"

namespace yoke::launch {

// Names the descriptor from which a command reads its Job's roster.
inline constexpr const char* kRosterVariable = "YOKE_ROSTER_FD";

struct Machine {
  std::string name, identity;
  std::vector<NetworkInterface> interfaces;

  void fields(auto& visit) { visit(name, identity, interfaces); }

  static Machine here();
};

struct Job {
  std::vector<std::string> arguments;  // Of yoke.
  Environment environment;
  std::string folder;  // To run in. Where it does not exist, the login folder serves unless it is required.
  bool requires_folder = false;
  std::string model;  // For a node: passed as --models if it is a folder there.
  std::string roster;
  uint16_t terminal_columns = 0;  // If not 0, the command's input and log are a terminal of this width.

  void fields(auto& visit) { visit(arguments, environment, folder, requires_folder, model, roster, terminal_columns); }
};

// Nothing for any other line. Throws if the agent speaks another version.
std::optional<Machine> parse_greeting(std::string_view line);

std::string frame_job(const Job& job);
// No bytes mean the end of the input.
std::string frame_input(std::string_view bytes);

// Exits with the command's status.
[[noreturn]] void serve_as_agent();

}  // namespace yoke::launch
