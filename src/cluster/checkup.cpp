#include "cluster/checkup.h"

#include <algorithm>

#include "cluster/link_summary.h"
#include "cluster/ranks.h"

namespace yoke {
namespace {

void measure(Checkup& checkup, Transport transport, const std::filesystem::path& rank_program) {
  Ranks ranks(checkup.nodes, rank_program);
  constexpr Seconds kLongestWait{120};
  const std::vector<Joined> joined = ranks.join(checkup.nodes, transport, kLongestWait);
  checkup.notices = collect_notices(joined);
  if (ranks.size() == 1) return;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    for (const PeerLink& link : joined[rank].links) {
      if (link.peer > rank && link.peer < ranks.size()) checkup.pairs.push_back({rank, link.peer, link});
    }
  }

  const Measure request{{16, 1 << 10, 16 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20}};
  ranks.broadcast(request);
  const std::vector<Measurements> found = ranks.await_all<Measurements>();
  for (Checkup::Pair& pair : checkup.pairs) pair.speed = found[pair.from].pairs.at(pair.to - pair.from - 1);
  for (size_t i = 0; i < found[0].sum_seconds.size(); ++i) {
    checkup.sums.push_back({request.sum_bytes.at(i), found[0].sum_seconds[i]});
  }
}

}  // namespace

Checkup examine(Survey survey, Transport transport, const std::filesystem::path& rank_program) {
  Checkup checkup{std::move(survey.nodes), std::move(survey.absentees)};
  for (const Survey::Absentee& absentee : checkup.absentees) {
    checkup.problems.push_back(fmt::format("cannot use {}: {}", absentee.label, absentee.problem));
  }
  try {
    if (!checkup.nodes.empty()) measure(checkup, transport, rank_program);
  } catch (const Error& error) {
    checkup.problems.emplace_back(error.what());
  }
  return checkup;
}

Hostfile hostfile_for(const Checkup& checkup, bool names_lead_there) {
  const size_t count = checkup.nodes.size();
  Hostfile hostfile{.hosts = std::vector<Host>(count, {.rdma = std::vector<std::vector<std::string>>(count)})};
  size_t rdma_pairs = 0;
  const auto add_end = [&](size_t own, size_t other, const std::string& transport, const std::string& device,
                           const std::string& address) {
    Host& host = hostfile.hosts[own];
    if (transport == "rdma") host.rdma[other].push_back(device.substr(0, device.find(':')));
    // MLX's ring connects each host to every address of the next.
    if ((other + 1) % count == own && !address.empty()) host.ips.push_back(address);
  };
  for (const Checkup::Pair& pair : checkup.pairs) {
    for (const LinkPath& cable : pair.link.cables) {
      add_end(pair.from, pair.to, cable.transport, cable.local_device, cable.local_address);
      add_end(pair.to, pair.from, cable.transport, cable.remote_device, cable.remote_address);
    }
    if (!hostfile.hosts[pair.from].rdma[pair.to].empty()) ++rdma_pairs;
  }
  hostfile.backend = rdma_pairs != 0 && rdma_pairs == checkup.pairs.size() ? "jaccl" : "ring";

  for (size_t rank = 0; rank < count; ++rank) {
    const Node& node = checkup.nodes[rank];
    Host& host = hostfile.hosts[rank];
    const std::string address = node.is_local() ? "127.0.0.1" : node.route.back().host;
    host.ssh = names_lead_there && !node.is_local() ? node.description.name : address;
    if (host.ips.empty() && is_ip_address(address)) host.ips.push_back(address);
    for (const NetworkInterface& interface : node.description.interfaces) {
      if (host.ips.empty() && !interface.is_loopback) host.ips.push_back(interface.address);
    }
    if (host.ips.empty()) host.ips.emplace_back("127.0.0.1");
    if (rdma_pairs == 0) host.rdma.clear();
  }
  return hostfile;
}

}  // namespace yoke
