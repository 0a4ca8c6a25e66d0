#include "comm/paths.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/interfaces.h"

namespace yoke {
namespace {

const Reach* find_reach(const std::vector<Reach>& reaches, size_t peer, size_t port) {
  const auto found = std::ranges::find_if(
      reaches, [&](const Reach& reach) { return reach.peer == peer && reach.remote_port == port; });
  return found == reaches.end() ? nullptr : &*found;
}

bool share_subnet(const Port& one, const Port& other) {
  return NetworkInterface{.address = one.address, .prefix = one.prefix}.subnet_holds(other.address);
}

// The paths between two ranks on different machines.
class PairLister {
 public:
  PairLister(const std::vector<Address>& addresses, const std::vector<std::vector<Reach>>& reaches, size_t low,
             size_t high)
      : ranks_{low, high}, low_(addresses[low]), high_(addresses[high]), up_(reaches[low]), down_(reaches[high]) {}

  std::vector<Path> list() {
    for_each_pair(Transport::tcp, &PairLister::add_tcp);
    for_each_pair(Transport::rdma, &PairLister::add_rdma);
    for (Path& path : paths_) {
      const Transport transport = low_.ports[path.ports[0]].transport;
      if (path.is_usable() && low_.transport != Transport::automatic && low_.transport != transport) {
        path.why_unused = fmt::format("{} was asked for", transport_text(low_.transport));
      }
    }
    return std::move(paths_);
  }

 private:
  void for_each_pair(Transport transport, void (PairLister::*add)(size_t, size_t)) {
    for (size_t low = kLocalPort + 1; low < low_.ports.size(); ++low) {
      for (size_t high = kLocalPort + 1; high < high_.ports.size(); ++high) {
        if (low_.ports[low].transport == transport && high_.ports[high].transport == transport) (this->*add)(low, high);
      }
    }
  }

  void add_tcp(size_t low, size_t high) {
    const Reach *up = find_reach(up_, ranks_[1], high), *down = find_reach(down_, ranks_[0], low);
    if (up == nullptr || down == nullptr) return;
    const bool goes_up = up->failure.empty() && up->local_port == low;
    const bool goes_down = down->failure.empty() && down->local_port == high;
    const bool both_fail = !up->failure.empty() && !down->failure.empty();
    if (!goes_up && !goes_down && !(both_fail && share_subnet(low_.ports[low], high_.ports[high]))) return;

    Path& path = paths_.emplace_back(Path{ranks_, {low, high}});
    if (goes_up && goes_down) return;
    if (low_.ports[low].address == high_.ports[high].address) {
      path.why_unused = "both ends have the same address";
    } else if (both_fail) {
      path.why_unused = up->failure;
    } else if (const Reach* other = goes_up ? down : up; !other->failure.empty()) {
      path.why_unused = fmt::format("only rank {} can call the other, perhaps for a firewall: {}",
                                    ranks_[goes_up ? 0 : 1], other->failure);
    } else {
      path.why_unused = "the way back starts at another address; give each cable a subnet of its own";
    }
  }

  // RoCE goes where IP goes. InfiniBand has no such guide, so each pair of its ports is tried.
  void add_rdma(size_t low, size_t high) {
    const std::string &low_interface = low_.ports[low].interface, &high_interface = high_.ports[high].interface;
    const auto lies_beneath = [&](const Path& path) {
      return path.is_usable() && low_.ports[path.ports[0]].interface == low_interface &&
             high_.ports[path.ports[1]].interface == high_interface;
    };
    if ((low_interface.empty() && high_interface.empty()) || std::ranges::any_of(paths_, lies_beneath)) {
      paths_.push_back({ranks_, {low, high}});
    }
  }

  std::array<size_t, 2> ranks_;
  const Address &low_, &high_;
  const std::vector<Reach>&up_, &down_;
  std::vector<Path> paths_;
};

std::string list_addresses(const Address& address) {
  std::vector<std::string> names;
  for (const Port& port : std::span(address.ports).subspan(kLocalPort + 1)) names.push_back(describe(port));
  return names.empty() ? "no network interface" : fmt::to_string(fmt::join(names, ", "));
}

}  // namespace

std::vector<Path> list_paths(const std::vector<Address>& addresses, const std::vector<std::vector<Reach>>& reaches) {
  std::vector<Path> paths;
  for (size_t low = 0; low < addresses.size(); ++low) {
    for (size_t high = low + 1; high < addresses.size(); ++high) {
      if (addresses[low].host == addresses[high].host) {
        paths.push_back({{low, high}, {kLocalPort, kLocalPort}});
      } else {
        std::ranges::move(PairLister(addresses, reaches, low, high).list(), std::back_inserter(paths));
      }
    }
  }
  return paths;
}

LinkPath report_path(const std::vector<Address>& addresses, const Path& path, size_t rank) {
  const size_t peer = path.other_than(rank);
  const Port &local = addresses[rank].ports[path.port_of(rank)], &remote = addresses[peer].ports[path.port_of(peer)];
  return {.transport = std::string(transport_text(local.transport)),
          .local_device = local.device,
          .local_address = local.address,
          .remote_device = remote.device,
          .remote_address = remote.address,
          .latency_s = path.latency_s,
          .bytes_per_s = path.bytes_per_s,
          .why_unused = path.why_unused};
}

void fail_for_no_route(const std::vector<Address>& addresses, const std::vector<std::vector<Reach>>& reaches,
                       const std::vector<Path>& paths, size_t one, size_t other) {
  std::vector<std::string> tried;
  for (const Path& path : paths) {
    if (!path.joins(one, other)) continue;
    tried.push_back(fmt::format("{}: {}", describe(addresses[other].ports[path.port_of(other)]), path.why_unused));
  }
  if (tried.empty()) {
    for (const Reach& reach : reaches[one]) {
      if (reach.peer != other) continue;
      tried.push_back(fmt::format("{}: {}", describe(addresses[other].ports[reach.remote_port]), reach.failure));
    }
  }
  if (tried.empty()) tried.push_back(list_addresses(addresses[other]));
  fail<PeerError>(
      "rank {}, which has {}, cannot reach rank {} directly or through other ranks ({}); check the cables, that the "
      "ends of each share a subnet, and that no firewall blocks TCP between them",
      one, list_addresses(addresses[one]), other, fmt::join(tried, "; "));
}

}  // namespace yoke
