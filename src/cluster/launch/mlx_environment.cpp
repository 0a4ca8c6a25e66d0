#include "cluster/launch/mlx_environment.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/environment.h"
#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "cluster/pipe.h"

namespace yoke::launch {
namespace {

constexpr size_t kDefaultStartingPort = 32323;

size_t starting_port(const LaunchOptions& options) {
  return options.starting_port != 0 ? options.starting_port : kDefaultStartingPort;
}

bool all_have_addresses(const Hostfile& hostfile) {
  return std::ranges::none_of(hostfile.hosts, [](const Host& host) { return host.ips.empty(); });
}

bool all_have_devices(const Hostfile& hostfile) {
  return std::ranges::none_of(hostfile.hosts, [](const Host& host) { return host.rdma.empty(); });
}

void add_ring(const LaunchOptions& options, Environment& environment) {
  if (options.verbose) environment.values.emplace_back("MLX_RING_VERBOSE=1");
  if (!all_have_addresses(options.hostfile)) return;
  Json table = Json::array();
  size_t port = starting_port(options);
  for (const Host& host : options.hostfile.hosts) {
    Json& row = table.emplace_back(Json::array());
    for (const std::string& address : host.ips) {
      for (size_t i = 0; i < options.connections_per_ip; ++i) row.push_back(fmt::format("{}:{}", address, port++));
    }
  }
  environment.files.push_back("MLX_HOSTFILE=" + (table.size() == 1 ? "" : dump_json(table)));
}

void add_jaccl(const LaunchOptions& options, Environment& environment) {
  const Hostfile& hostfile = options.hostfile;
  if (const auto& addresses = hostfile.hosts[0].ips; !addresses.empty()) {
    environment.values.push_back(fmt::format("MLX_JACCL_COORDINATOR={}:{}", addresses[0], starting_port(options)));
  }
  if (hostfile.backend == "jaccl-ring") environment.values.emplace_back("MLX_JACCL_RING=1");
  if (!all_have_devices(hostfile)) return;
  Json table = Json::array();
  for (const Host& host : hostfile.hosts) {
    Json& row = table.emplace_back(Json::array());
    for (const auto& cell : host.rdma)
      row.push_back(cell.empty() ? Json() : cell.size() == 1 ? Json(cell[0]) : Json(cell));
  }
  environment.files.push_back("MLX_IBV_DEVICES=" + dump_json(table));
}

void add_terminal_size(std::vector<std::string>& values) {
  winsize size{};
  ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  const auto measure = [](const char* variable, long terminal) {
    const long given = std::strtol(setting({variable}).c_str(), nullptr, 10);
    return given > 0 ? given : terminal;
  };
  const long columns = measure("COLUMNS", size.ws_col);
  if (columns == 0 || std::ranges::any_of(values, [](const auto& each) { return each.starts_with("COLUMNS="); }))
    return;
  values.push_back(fmt::format("COLUMNS={}", columns));
  values.push_back(fmt::format("LINES={}", measure("LINES", size.ws_row)));
}

std::pair<std::string, std::string> split_assignment(const std::string& assignment) {
  const size_t equals = assignment.find('=');
  return {assignment.substr(0, equals), assignment.substr(equals + 1)};
}

}  // namespace

std::string backend_of(const Hostfile& hostfile) {
  if (!hostfile.backend.empty()) return hostfile.backend;
  return all_have_devices(hostfile) && !all_have_addresses(hostfile) ? "jaccl" : "ring";
}

size_t count_ring_ports(const LaunchOptions& options) {
  if (backend_of(options.hostfile) != "ring" || !all_have_addresses(options.hostfile)) return 0;
  size_t addresses = 0;
  for (const Host& host : options.hostfile.hosts) addresses += host.ips.size();
  return addresses * options.connections_per_ip;
}

Environment environment_of(const LaunchOptions& options, size_t rank) {
  Environment environment;
  std::vector<std::string>& values = environment.values;
  // ssh would leave it behind, and only the ranks of this machine would have it.
  if (const std::string synch = setting({"MLX_METAL_FAST_SYNCH"}); !synch.empty()) {
    values.push_back("MLX_METAL_FAST_SYNCH=" + synch);
  }
  values.insert(values.end(), options.hostfile.envs.begin(), options.hostfile.envs.end());
  add_terminal_size(values);
  const std::string backend = backend_of(options.hostfile);
  if (backend == "ring") add_ring(options, environment);
  if (backend.starts_with("jaccl")) add_jaccl(options, environment);
  if (backend != "mpi") values.push_back(fmt::format("MLX_RANK={}", rank));
  return environment;
}

AppliedEnvironment::AppliedEnvironment(const Environment& environment) {
  for (const std::string& assignment : environment.values) {
    const auto [name, value] = split_assignment(assignment);
    ::setenv(name.c_str(), value.c_str(), 1);
  }
  for (const std::string& assignment : environment.files) {
    const auto [name, text] = split_assignment(assignment);
    std::error_code ignored;
    const std::filesystem::path folder = std::filesystem::temp_directory_path(ignored);
    std::string path = std::filesystem::absolute((folder.empty() ? "/tmp" : folder) / "yoke-mlx-XXXXXX", ignored);
    const Descriptor file(::mkstemp(path.data()));
    if (file.number() >= 0) files_.emplace_back(path);
    if (file.number() >= 0 && write_all(file.number(), text + '\n')) {
      ::setenv(name.c_str(), path.c_str(), 1);
    } else {  // Only ranks on MLX want it, and they can do without.
      log("Going on without {}, as {} cannot be written: {}", name, path, system_error_text());
      ::unsetenv(name.c_str());
    }
  }
}

AppliedEnvironment::~AppliedEnvironment() {
  std::error_code ignored;
  for (const std::filesystem::path& file : files_) std::filesystem::remove(file, ignored);
}

}  // namespace yoke::launch
