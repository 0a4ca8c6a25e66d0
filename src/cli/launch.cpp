#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "base/error.h"
#include "base/json.h"
#include "base/platform.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/io.h"
#include "cluster/launch/agent.h"
#include "cluster/launch/launcher.h"

namespace yoke::cli {
namespace {

constexpr size_t kMostRanks = 256, kLastPort = 65535;

constexpr std::array<std::string_view, 14> kValueFlags = {
    "--hosts",         "--hostfile",  "--repeat-hosts", "--backend", "--env",     "--mpi-arg", "--connections-per-ip",
    "--starting-port", "--nccl-port", "--cwd",          "--python",  "--program", "-n",        "-p"};

struct CommandLine {
  Arguments flags, command;
};

// Without `--`, mlx.launch takes its flags from anywhere on the line. So do we, but after the command's name -n, -p and
// --verbose are the command's, which is what whoever wrote `benchmark -p 512` meant.
CommandLine separate(const Arguments& arguments) {
  CommandLine line;
  for (auto word = arguments.begin(); word != arguments.end(); ++word) {
    if (*word == "--") {
      line.command.insert(line.command.end(), word + 1, arguments.end());
      break;
    }
    const bool is_value_flag = std::ranges::count(kValueFlags, word->substr(0, word->find('='))) != 0;
    const bool is_ours = line.command.empty() ? word->starts_with('-') : is_value_flag && word->starts_with("--");
    (is_ours ? line.flags : line.command).push_back(*word);
    if (is_ours && std::ranges::count(kValueFlags, *word) != 0 && word + 1 != arguments.end())
      line.flags.push_back(*++word);
  }
  return line;
}

// Drops what only says how to reach a command: an interpreter, a program's folder, `yoke` or `mlx_lm`.
Arguments as_yoke_command(Arguments words) {
  const auto first = [&] { return words.empty() ? "" : std::filesystem::path(words[0]).filename().string(); };
  if (first().starts_with("python") && words.size() > 1)
    words.erase(words.begin(), words.begin() + (words[1] == "-m" ? 2 : 1));
  if (first() == "yoke" || first() == "mlx_lm") words.erase(words.begin());
  std::string name = first();
  if (constexpr std::string_view kPrefix = "mlx_lm."; name.starts_with(kPrefix)) name.erase(0, kPrefix.size());
  if (name == "server") name = "serve";

  constexpr std::array<std::string_view, 6> kNames = {"benchmark", "chat", "doctor", "generate", "score", "serve"};
  if (std::ranges::count(kNames, name) == 0) {
    fail<UsageError>("{}; expected one of {}, or mlx_lm.benchmark, mlx_lm.chat, mlx_lm.generate or mlx_lm.server",
                     words.empty() ? "no command was given" : fmt::format("'{}' cannot be launched", words[0]),
                     fmt::join(kNames, ", "));
  }
  words[0] = name;
  return words;
}

std::string checked(const std::string& value, std::string_view (*fault_in)(std::string_view)) {
  if (const std::string_view fault = fault_in(value); !fault.empty()) fail<UsageError>("found '{}'; {}", value, fault);
  return value;
}

std::vector<Host> repeat(const std::vector<std::string>& names, size_t times) {
  std::vector<Host> hosts;
  for (const std::string& name : names) {
    hosts.insert(hosts.end(), times, {name, is_ip_address(name) ? std::vector{name} : std::vector<std::string>()});
  }
  if (hosts.size() > kMostRanks)
    fail<UsageError>("--hosts and -n make {} ranks; the most is {}", hosts.size(), kMostRanks);
  return hosts;
}

std::atomic<int> stop_signal = 0;

// Ends the other processes first, and then this one by the same signal, as a shell expects.
LaunchResult launch_until_stopped(LaunchOptions options) {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(number, [](int caught) { stop_signal = caught; }) == SIG_IGN) std::signal(number, SIG_IGN);
  }
  std::signal(SIGTTIN, SIG_IGN);  // In the background, reading the terminal fails and the command runs on.
  options.stop_signal = &stop_signal;
  try {
    LaunchResult result = launch_command(options);
    if (stop_signal == 0) return result;
  } catch (const Error&) {
    if (stop_signal == 0) throw;
  }
  std::signal(stop_signal, SIG_DFL);
  std::raise(stop_signal);
  return {1, "interrupted"};
}

}  // namespace

void run_launch(const Arguments& arguments) {
  if (arguments == Arguments{"--agent"}) launch::serve_as_agent();

  Flags flags("launch",
              "Runs `yoke launch [FLAGS] -- COMMAND...` on the first host, with a node on each of the others. It takes "
              "the place of mlx.launch.");
  LaunchOptions options;
  std::vector<std::string> names = {"127.0.0.1"}, envs;
  std::string hostfile, backend, unused;
  size_t repeats = 1, starting_port = 0;
  bool print_program = false;
  flags.add_text("--hostfile", "F", hostfile, "An MLX hostfile; it wins over --hosts");
  flags.add("--hosts", "A,B", "Hosts as ssh knows them (default 127.0.0.1)", [&](const std::string& value) {
    names = split(value, ',');
    for (const std::string& name : names) checked(name, fault_in_ssh_target);
  });
  flags.add_count("-n,--repeat-hosts", repeats, 1, kMostRanks, "Ranks on each of --hosts (default 1)");
  flags.add("--backend", "B", "ring, jaccl or jaccl-ring, for ranks on MLX; mpi and nccl are accepted too",
            [&](const std::string& value) { backend = checked(value, fault_in_backend); });
  flags.add("--env", "NAME=VALUE", "Set for every rank; may be repeated",
            [&](const std::string& value) { envs.push_back(checked(value, fault_in_env)); });
  flags.add_text("--cwd", "DIR", options.folder, "Where ranks run (default: this folder, on the hosts that have it)");
  flags.add_text("--program", "PATH", options.program, "yoke on the other hosts (default: as here, or on their PATH)");
  flags.add_count("-p,--starting-port", starting_port, 1, kLastPort - kMostRanks,
                  "The ports of MLX's ring start here, and the nodes' follow (default: 32323, and any free ones)");
  flags.add_count("--connections-per-ip", options.connections_per_ip, 1, 16, "Of MLX's ring (default 1)");
  flags.add_switch("--verbose", options.verbose, "Log what is started where");
  flags.add_switch("--print-python", print_program, "Print the path of this program");
  flags.section("Accepted for MLX scripts, without effect");
  for (const char* name : {"--mpi-arg", "--nccl-port", "--python"}) flags.add_text(name, "X", unused, "");
  flags.examples(
      "  yoke launch --hostfile hosts.json -- mlx_lm.benchmark --model Qwen/Qwen3-8B -p 8192 -g 128\n"
      "  yoke launch --hosts alice,bob -- generate --prompt 'Why is the sky blue?'");
  const CommandLine line = separate(arguments);
  if (!flags.parse(line.flags)) return;
  if (print_program) return print(current_executable().string() + '\n');

  options.command = as_yoke_command(line.command);
  options.hostfile = hostfile.empty() ? Hostfile{.hosts = repeat(names, repeats)} : read_hostfile(hostfile);
  if (!backend.empty()) options.hostfile.backend = backend;
  options.hostfile.envs.insert(options.hostfile.envs.end(), envs.begin(), envs.end());
  options.starting_port = starting_port;
  const size_t ports = launch::count_ring_ports(options) + options.hostfile.hosts.size();
  if (starting_port + ports > kLastPort + 1) {
    fail<UsageError>("the hosts need {} ports, and there are fewer from {} up; lower --starting-port", ports,
                     starting_port);
  }

  const LaunchResult result = launch_until_stopped(std::move(options));
  if (result.status == 0) return;
  // With --json, a head that lived to fail has printed its own object.
  if (!result.has_output && std::ranges::count(line.command, "--json") != 0) print_json({{"error", result.failure}});
  throw ReportedFailure(result.failure, result.status);
}

}  // namespace yoke::cli
