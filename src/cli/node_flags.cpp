#include "cli/node_flags.h"

#include <algorithm>

#include "base/byte_size.h"
#include "base/log.h"
#include "cluster/devices.h"

namespace yoke::cli {
namespace {

Survey after(const std::vector<Node>& local, Survey survey) {
  survey.nodes.insert(survey.nodes.begin(), local.begin(), local.end());
  return survey;
}

}  // namespace

NodeFlags::NodeFlags(Flags& flags, ClusterOptions& options) : options_(options), crew_(crew_from_environment()) {
  flags.section("Nodes");
  flags.add("--nodes", "N", "Ranks to start on this machine (default 1)", [this, &options](const std::string& value) {
    named_count_ = options.layout.nodes = parse_count(value, 1, 256);
  });
  flags.add("--peers", "HOST:PORT,...", "Also use these machines, which run `yoke node`",
            [this](const std::string& value) {
              for (const std::string& peer : split(value, ',')) peers_.push_back({{parse_endpoint(peer)}});
            });
  flags.add_switch("--discover", discovers_, "Also use every `yoke node` on the local links that has the key");
  flags.add_text("--key-file", "F", key_file_, "The cluster's key (default ~/.config/yoke/key, made on first use)");
  flags.add("--hostfile", "F", "Start nodes over ssh on the hosts of an MLX hostfile",
            [this](const std::string& value) {
              if (value.empty()) fail<UsageError>("found nothing; expected the path of a hostfile");
              if (crew_) fail<UsageError>("the launcher has chosen the hosts already; give it the hostfile instead");
              hostfile_ = value;
            });
  flags.add("--device", "D", "auto, or as `yoke --version` lists them; a comma list gives one per local node",
            [&options](const std::string& value) {
              options.devices = split(value, ',');
              std::ranges::for_each(options.devices, resolve_device);
            });
  flags.add_count("--threads", options.threads, 1, 1024, "For each node (default: the cores, shared out)");
  flags.add("--memory", "SIZE", "For each node's weights and cache, like 512MB or 20GiB (default: the machine's)",
            [&options](const std::string& value) { options.memory = parse_byte_size(value); });
  flags.add("--transport", "T", "auto, shm, tcp or rdma",
            [&options](const std::string& value) { options.transport = parse_transport(value); });
}

Survey NodeFlags::survey(bool needs_every_host) const {
  const bool uses_running_nodes = discovers_ || !peers_.empty();
  if (crew_ || !hostfile_.empty()) {
    if (uses_running_nodes) {
      fail<UsageError>("--peers and --discover use running nodes, but {} starts its own; use only one of them",
                       crew_ ? "the launcher" : "--hostfile");
    }
    if (!crew_) crew_ = crew_from_hostfile(hostfile_, needs_every_host);
    return survey_crew(crew_->roster());
  }
  const std::vector<Node> local = local_nodes(options_.layout.nodes, options_.devices);
  if (!uses_running_nodes) return {local};
  return after(local, survey_nodes(peers_, discovers_, ClusterKey::from_file(key_file_)));
}

Survey NodeFlags::survey_crew(const Roster& roster) const {
  std::vector<Node> local = local_nodes(roster.has_local_rank ? options_.layout.nodes : 0, options_.devices);
  for (Node& node : local) node.hints = roster.local_hints;
  std::vector<NamedPeer> peers;
  std::vector<Survey::Absentee> unstarted;
  for (const CrewNode& node : roster.nodes) {
    if (!node.problem.empty()) {
      unstarted.push_back({node.name, node.problem});
      continue;
    }
    // These nodes have no command line but ours.
    NamedPeer& peer = peers.emplace_back(NamedPeer{.name = node.name, .hints = node.hints});
    if (options_.devices.size() == 1) peer.device = options_.devices.front();
    for (const std::string& address : node.addresses) peer.endpoints.push_back({address, node.port});
  }
  Survey found = survey_nodes(peers, false, ClusterKey(roster.key, "the launcher"));
  found.absentees.insert(found.absentees.begin(), unstarted.begin(), unstarted.end());
  return after(local, std::move(found));
}

std::vector<Node> NodeFlags::gather() const {
  Survey found = survey(/*needs_every_host=*/true);
  for (const Survey::Absentee& absentee : found.absentees) {
    if (absentee.is_named) fail("cannot use {}: {}", absentee.label, absentee.problem);
    log("Leaving out {}: {}", absentee.label, absentee.problem);
  }
  if (discovers_ && std::ranges::all_of(found.nodes, &Node::is_local)) fail("{}", kNothingDiscovered);
  return std::move(found.nodes);
}

}  // namespace yoke::cli
