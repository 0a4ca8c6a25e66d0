#include "cluster/launch/launcher.h"

#include <fmt/ranges.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <deque>

#include "base/log.h"
#include "base/wire.h"
#include "cluster/launch/contact.h"
#include "cluster/launch/crew.h"
#include "cluster/launch/session.h"
#include "cluster/network/key.h"

namespace yoke {
namespace launch {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::seconds kTimeToStart = 60s;

bool names_this_machine(const std::string& target, const Machine& here) {
  return target == "localhost" || target == "::1" || target == here.name ||
         std::ranges::count(here.interfaces, target, &NetworkInterface::address) != 0;
}

// For jaccl, `ips` only says where the ranks meet. A Mac's rdma_en2 is for jaccl alone, and stands for interface en2.
std::vector<std::string> hints_of(const Host& host, const Machine& machine, std::string_view backend) {
  std::vector<std::string> devices;
  for (const auto& cell : host.rdma) devices.insert(devices.end(), cell.begin(), cell.end());
  for (const NetworkInterface& each : machine.interfaces) std::ranges::replace(devices, "rdma_" + each.name, each.name);
  return backend.starts_with("jaccl") || (backend != "ring" && !devices.empty()) ? devices : host.ips;
}

void announce_backend(const Hostfile& hostfile) {
  if (hostfile.hosts.size() == 1) return;
  const std::string backend = backend_of(hostfile);
  log("The {} back end {}: RDMA where the hosts have it, and TCP otherwise", backend,
      backend == "mpi" || backend == "nccl" ? "is replaced by yoke's own transport"
                                            : "is for ranks on MLX. Others use yoke's own transport");
}

uint16_t terminal_columns() {
  winsize size{};
  if (::isatty(STDIN_FILENO) == 0 || ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col != 0 ? size.ws_col : 80;
}

// A session for each host of a hostfile.
class Hosts final : public Crew {
 public:
  Hosts(LaunchOptions options, bool needs_every_host)
      : options_(std::move(options)), needs_every_host_(needs_every_host), problems_(options_.hostfile.hosts.size()) {}
  Hosts(const Hosts&) = delete;
  Hosts& operator=(const Hosts&) = delete;
  ~Hosts() override { end_all(); }

  const Roster& roster() const override { return roster_; }

  void log_in() {
    announce_backend(options_.hostfile);
    const Machine here = Machine::here();
    for (const Host& host : options_.hostfile.hosts) {
      sessions_.emplace_back(fmt::format("rank {} ({})", sessions_.size(), host.ssh),
                             names_this_machine(host.ssh, here) ? "" : host.ssh, options_.program);
    }
    machines_ = await_all(&Session::machine, sessions_.size());
  }

  // The head is this process. It takes the place of the first host that is this machine, if there is one.
  void start_nodes_for_this_process() {
    const Machine here = Machine::here();
    const size_t own_rank = std::ranges::find(machines_, here.identity, &Machine::identity) - machines_.begin();
    if (own_rank < sessions_.size()) {
      sessions_[own_rank].end();
      own_environment_.emplace(environment_of(options_, own_rank));
    }
    start_nodes(here, own_rank);
  }

  LaunchResult run_command() {
    start_nodes(machines_[0], 0);
    Job job = with_settings({options_.command}, 0);
    wire::Writer{job.roster}(roster_);
    job.terminal_columns = terminal_columns();
    if (options_.verbose) log("{} runs: yoke {}", sessions_[0].label(), fmt::join(options_.command, " "));
    sessions_[0].start_head(job);
    return await_end();
  }

 private:
  bool is_stopped() const { return options_.stop_signal != nullptr && *options_.stop_signal != 0; }

  void end_all() {
    for (Session& session : sessions_) session.end();
  }

  void leave_out(size_t rank, std::string problem) {
    if (needs_every_host_) fail("{}: {}", sessions_[rank].label(), problem);
    problems_[rank] = std::move(problem);
    sessions_[rank].end();
  }

  // Asks every session each time, so that one's failure does not wait for another's slowness.
  template <class T>
  std::vector<T> await_all(std::optional<T> (Session::*answer)(), size_t skipped_rank) {
    std::vector<T> answers(sessions_.size());
    for (const auto deadline = Clock::now() + kTimeToStart;; std::this_thread::sleep_for(5ms)) {
      bool is_any_awaited = false;
      for (size_t rank = 0; rank < sessions_.size(); ++rank) {
        if (rank == skipped_rank || !problems_[rank].empty()) continue;
        try {
          const std::optional<T> value = (sessions_[rank].*answer)();
          if (!value && Clock::now() > deadline) fail("it did not start within {} s", kTimeToStart.count());
          answers[rank] = value.value_or(T());
          is_any_awaited |= !value;
        } catch (const Error& error) {
          leave_out(rank, error.what());
        }
      }
      if (!is_any_awaited) return answers;
      if (is_stopped()) fail("interrupted");
    }
  }

  Job with_settings(Job job, size_t rank) const {
    std::error_code ignored;
    job.environment = environment_of(options_, rank);
    job.requires_folder = !options_.folder.empty();
    job.folder = job.requires_folder ? options_.folder : std::filesystem::current_path(ignored).string();
    return job;
  }

  void start_nodes(const Machine& head, size_t head_rank) {
    roster_ = {.key = random_hexadecimal(ClusterKey::kLeastCharacters), .has_local_rank = head_rank < sessions_.size()};
    for (size_t rank = 0; rank < sessions_.size(); ++rank) {
      const uint16_t port =
          options_.starting_port == 0 ? 0 : options_.starting_port + count_ring_ports(options_) + rank;
      if (rank == head_rank || !problems_[rank].empty()) continue;
      sessions_[rank].start_node(with_settings(node_job(head, machines_[rank], port, options_.command), rank),
                                 roster_.key);
    }
    const std::vector<uint16_t> ports = await_all(&Session::node_port, head_rank);
    // The list starts at the head and wraps around, so that neighbours in a ring of cables stay neighbours.
    for (size_t place = 0; place < sessions_.size(); ++place) {
      const size_t rank = (head_rank + place) % sessions_.size();
      const Host& host = options_.hostfile.hosts[rank];
      std::vector<std::string> hints = hints_of(host, machines_[rank], options_.hostfile.backend);
      if (rank == head_rank) {
        roster_.local_hints = std::move(hints);
        continue;
      }
      if (!problems_[rank].empty()) {
        roster_.nodes.push_back({.name = host.ssh, .problem = problems_[rank]});
        continue;
      }
      const CrewNode node{host.ssh, addresses_of(machines_[rank], head, host.ips), ports[rank], std::move(hints)};
      if (options_.verbose)
        log("{} listens on port {} of {}", sessions_[rank].label(), node.port, fmt::join(node.addresses, ", "));
      roster_.nodes.push_back(node);
    }
  }

  // When one rank dies, the others follow with status 1. So any other status shows where the trouble began.
  LaunchResult worst_result() {
    LaunchResult worst;
    for (Session& session : sessions_) {
      const int status = session.status().value_or(0);
      if (std::min(status, 2) > std::min(worst.status, 2))
        worst = {status, session.label() + ' ' + describe_status(status)};
    }
    return worst;
  }

  template <class Condition>
  void wait_until(Condition condition, Clock::duration patience) {
    for (const auto start = Clock::now(); !condition() && !is_stopped() && Clock::now() - start < patience;) {
      std::this_thread::sleep_for(Clock::now() - start < 10s ? 10ms : 100ms);
    }
  }

  LaunchResult await_end() {
    Session& head = sessions_[0];
    wait_until([&] { return head.status() || worst_result().status != 0; }, Clock::duration::max());
    wait_until([&] { return head.status().has_value(); }, 5s);  // For it to say what happened.
    if (head.status() == 0) return {};
    wait_until([&] { return std::ranges::all_of(sessions_, [](Session& each) { return each.status().has_value(); }); },
               head.status() == 1 ? 1s : 0s);
    LaunchResult result = worst_result();
    result.has_output = head.has_output();
    return result;
  }

  LaunchOptions options_;
  bool needs_every_host_;
  std::vector<std::string> problems_;  // For each host: why it was left out, or nothing.
  std::deque<Session> sessions_;
  std::vector<Machine> machines_;
  Roster roster_;
  std::optional<AppliedEnvironment> own_environment_;  // For a rank that this process starts.
};

}  // namespace
}  // namespace launch

LaunchResult launch_command(const LaunchOptions& options) {
  launch::Hosts hosts(options, /*needs_every_host=*/true);
  hosts.log_in();
  return hosts.run_command();
}

std::unique_ptr<Crew> crew_from_hostfile(const std::filesystem::path& path, bool needs_every_host) {
  auto hosts =
      std::make_unique<launch::Hosts>(LaunchOptions{read_hostfile(path), launch::own_arguments()}, needs_every_host);
  hosts->log_in();
  hosts->start_nodes_for_this_process();
  return hosts;
}

}  // namespace yoke
