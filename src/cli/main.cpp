#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "base/error.h"
#include "base/json.h"
#include "base/version.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/io.h"
#include "cluster/devices.h"
#include "cluster/rank.h"

namespace yoke::cli {
namespace {

struct Command {
  std::string_view name, summary;
  void (*run)(const Arguments&);
};

constexpr std::array kCommands = {
    Command{"generate", "Generate a reply to one prompt", run_generate},
    Command{"chat", "Hold a conversation in the terminal", run_chat},
    Command{"serve", "Serve a model over the HTTP APIs of OpenAI and Anthropic", run_serve},
    Command{"score", "Give the perplexity or the logits of a text", run_score},
    Command{"tokenize", "Print the token ids of a text or a chat request", run_tokenize},
    Command{"convert", "Write a quantised copy of a checkpoint", run_convert},
    Command{"benchmark", "Time prefill and decode", run_benchmark},
    Command{"plan", "Predict the speed and memory of each layout, and name the best", run_plan},
    Command{"node", "Lend this machine to the heads that hold the cluster's key", run_node},
    Command{"launch", "Run a command on the machines of an MLX hostfile", run_launch},
    Command{"doctor", "Check the machines and their links, and say what is wrong", run_doctor},
    Command{"verify", "Check a device against the CPU", run_verify},
};

std::string usage() {
  std::string text = "yoke runs a language model across several nodes.\n\nUsage: yoke COMMAND [FLAGS]\n\n";
  for (const Command& command : kCommands) text += fmt::format("  {:<11}{}\n", command.name, command.summary);
  return text + "\n`yoke COMMAND --help` lists a command's flags, and `yoke --version` the devices.\n";
}

// A checkpoint's shards all stay open, and there may be hundreds.
void allow_many_open_files() {
  constexpr rlim_t kPlenty = 10240;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min(limit.rlim_max, kPlenty));
  setrlimit(RLIMIT_NOFILE, &limit);
}

void run(const Arguments& arguments) {
  allow_many_open_files();
  if (arguments.empty()) {
    std::fputs(usage().c_str(), stderr);
    fail<UsageError>("no command was given");
  }
  const std::string& name = arguments[0];
  if (name == "--help" || name == "-h" || name == "help") return print(usage());
  if (name == "--version") return print(fmt::format("yoke {}\ndevices: {}\n", version(), describe_devices()));
  // How the head starts its ranks, with the control channel as standard input.
  if (name == "rank")
    return serve_as_rank(Descriptor(STDIN_FILENO), parse_rank_arguments(std::span(arguments).subspan(1)));
  const auto* command = std::ranges::find(kCommands, name, &Command::name);
  if (command == kCommands.end()) {
    std::vector<std::string> names;
    std::ranges::transform(kCommands, std::back_inserter(names),
                           [](const Command& each) { return std::string(each.name); });
    const std::string suggestion = suggestion_for(name, names);
    fail<UsageError>("'{}' is not a command{}", name, suggestion.empty() ? "; see `yoke --help`" : suggestion);
  }
  command->run({arguments.begin() + 1, arguments.end()});
}

void report(const Arguments& arguments, const char* message) {
  std::fprintf(stderr, "error: %s\n", message);
  if (std::ranges::count(arguments, "--json") != 0) std::puts(dump_json({{"error", message}}).c_str());
}

}  // namespace
}  // namespace yoke::cli

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): only if reporting runs out of memory.
  yoke::cli::reserve_standard_streams();
  const yoke::cli::Arguments arguments(argv + 1, argv + argc);
  try {
    yoke::cli::run(arguments);
    return 0;
  } catch (const yoke::UsageError& error) {
    yoke::cli::report(arguments, error.what());
    return 2;
  } catch (const yoke::cli::ReportedFailure& failure) {
    yoke::cli::report({}, failure.what());
    return failure.status();
  } catch (const std::bad_alloc&) {
    yoke::cli::report(arguments, "out of memory");
  } catch (const std::exception& error) {
    yoke::cli::report(arguments, error.what());
  }
  return 1;
}
