#include <unistd.h>

#include <cerrno>

#include "base/byte_size.h"
#include "base/log.h"
#include "base/platform.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/io.h"
#include "cluster/devices.h"
#include "cluster/network/node_server.h"

namespace yoke::cli {
namespace {

ClusterKey read_key_line() {
  constexpr size_t kLongest = 1 << 16;
  std::string line;
  for (char byte = 0; line.size() < kLongest;) {
    const ssize_t count = read(STDIN_FILENO, &byte, 1);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0 || byte == '\n') break;
    line += byte;
  }
  return {decode_text(std::move(line), "standard input"), "standard input"};
}

void require_folder(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored)) fail<UsageError>("{} is not a folder", path);
}

void add_resource_flags(Flags& flags, NodeOptions& options) {
  flags.section("What to lend");
  flags.add("--device", "D", "As `yoke --version` lists them (default auto)", [&](const std::string& value) {
    resolve_device(value);
    options.resources.device = value;
  });
  flags.add_count("--threads", options.resources.threads, 1, 1024, "Default: the cores");
  flags.add("--memory", "SIZE", "For weights and cache, like 512MB or 20GiB (default: the machine's)",
            [&](const std::string& value) { options.resources.memory = parse_byte_size(value); });
  flags.add("--cache-dir", "D", "Where received weights are kept (default ~/.cache/yoke)",
            [&](const std::string& value) {
              std::error_code ignored;
              if (std::filesystem::exists(value, ignored)) require_folder(value);
              options.store.cache_folder = value;
            });
  flags.add("--cache-size", "SIZE", "The most to keep there (default: half of the room on its disk)",
            [&](const std::string& value) { options.store.cache_bytes = parse_byte_size(value); });
  flags.add("--models", "D", "A checkpoint, or a folder of them, to read in place of receiving it; may be repeated",
            [&](const std::string& value) {
              require_folder(value);
              options.store.model_folders.emplace_back(value);
            });
}

}  // namespace

void run_node(const Arguments& arguments) {
  Flags flags("node", "Lends this machine to one head after another. A head must hold the cluster's key.");
  NodeOptions options;
  std::string key_file;
  bool reads_key = false;
  flags.add("--listen", "HOST:PORT", fmt::format("Default {}; port 0 takes any", format_endpoint(options.endpoint)),
            [&](const std::string& value) {
              options.endpoint =
                  parse_endpoint(value.starts_with(':') && !value.starts_with("::") ? "0.0.0.0" + value : value);
            });
  flags.add_text("--key-file", "F", key_file, "The cluster's key (default ~/.config/yoke/key, made on first use)");
  add_resource_flags(flags, options);
  flags.section("For launchers");
  flags.add_switch("--key-stdin", reads_key, "The key is the first line of standard input, and its end is the node's");
  flags.add_switch("--once", options.serves_once, "Run one model for a head, and exit with its rank's status");
  flags.examples("  yoke node\n  yoke node --listen 10.0.0.2:7720 --memory 48GB --cache-dir /data/yoke");
  if (!flags.parse(arguments)) return;
  if (reads_key && !key_file.empty()) fail<UsageError>("--key-file and --key-stdin each give the key; use only one");

  resolve_device(options.resources.device);
  options.key = reads_key ? read_key_line() : ClusterKey::from_file(key_file);
  options.lifeline = reads_key ? STDIN_FILENO : -1;
  options.rank_program = current_executable();
  NodeServer server(options);
  if (!options.serves_once) log("{} waits for heads that hold the key in {}", host_name(), options.key.source());
  print(fmt::format("listening on {}\n", format_endpoint(server.endpoint())));
  const RankOutcome outcome = server.run();
  if (options.serves_once && outcome.status != 0) throw ReportedFailure(outcome.problem, outcome.status);
}

}  // namespace yoke::cli
