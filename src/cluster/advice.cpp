#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/byte_size.h"
#include "cluster/checkup.h"
#include "cluster/link_summary.h"

namespace yoke {
namespace {

class Adviser {
 public:
  explicit Adviser(const Checkup& checkup) : checkup_(checkup), advice_(checkup.notices) {}

  std::vector<std::string> advise() && {
    if (checkup_.nodes.empty()) return {};
    on_machines();
    on_key();
    for (const Checkup::Pair& pair : checkup_.pairs) {
      on_way(pair);
      on_cables(pair);
    }
    on_slowest_link();
    on_rdma();
    return std::move(advice_);
  }

 private:
  template <class... Args>
  void say(fmt::format_string<Args...> message, Args&&... args) {
    advice_.push_back(fmt::format(message, std::forward<Args>(args)...));
  }

  const NodeDescription& node(size_t rank) const { return checkup_.nodes[rank].description; }

  NetworkInterface interface_at(size_t rank, const std::string& address) const {
    const auto found = std::ranges::find(node(rank).interfaces, address, &NetworkInterface::address);
    return found != node(rank).interfaces.end() ? *found : NetworkInterface();
  }

  // A subnet that holds three hosts is no cable between two.
  bool is_on_common_network(const Checkup::Pair& pair, const LinkPath& path) const {
    const NetworkInterface own = interface_at(pair.from, path.local_address);
    std::set<std::string> hosts;
    for (const Node& each : checkup_.nodes) {
      for (const NetworkInterface& other : each.description.interfaces) {
        if (own.subnet_holds(other.address)) hosts.insert(each.description.identity);
      }
    }
    return hosts.size() > 2;
  }

  bool has_own_cable(const Checkup::Pair& pair) const {
    return std::ranges::any_of(pair.link.cables, [&](const LinkPath& cable) {
      return is_between_machines(pair) && !is_on_common_network(pair, cable);
    });
  }

  bool is_between_machines(const Checkup::Pair& pair) const {
    return node(pair.from).identity != node(pair.to).identity;
  }

  void on_machines() {
    size_t least = 0, most = 0;
    for (size_t rank = 1; rank < checkup_.nodes.size(); ++rank) {
      if (node(rank).release != node(0).release) {
        say("node {} runs yoke {} and node 0 runs {}; install one release on every machine", rank, node(rank).release,
            node(0).release);
      }
      if (node(rank).arithmetic != node(0).arithmetic) {
        say("node {} computes on {} and node 0 on {}; with equal shares the slower sets the pace, so try --shares",
            rank, node(rank).arithmetic, node(0).arithmetic);
      }
      if (node(rank).usable_memory() < node(least).usable_memory()) least = rank;
      if (node(rank).usable_memory() > node(most).usable_memory()) most = rank;
    }
    if (node(least).usable_memory() < node(most).usable_memory() / 3 * 2) {
      say("node {} has {} of memory and node {} has {}; a model that does not fit in equal shares may fit with "
          "--shares",
          least, format_byte_size(node(least).usable_memory()), most, format_byte_size(node(most).usable_memory()));
    }
  }

  void on_key() {
    namespace fs = std::filesystem;
    const std::string& path = checkup_.nodes.back().key.source();
    std::error_code ignored;
    const fs::file_status status = fs::status(path, ignored);
    if (fs::is_regular_file(status) && (status.permissions() & fs::perms::others_read) != fs::perms::none) {
      say("other users can read the key in {}, and so use the cluster; give it `chmod 600`", path);
    }
  }

  void on_way(const Checkup::Pair& pair) {
    if (!pair.link.relays.empty()) {
      return say("relaying through node {} slows nodes {} and {}; join them with a cable, or use --pipeline",
                 fmt::join(pair.link.relays, " and node "), pair.from, pair.to);
    }
    const auto is_wireless = [&](const LinkPath& cable) {
      return interface_at(pair.from, cable.local_address).is_wireless ||
             interface_at(pair.to, cable.remote_address).is_wireless;
    };
    if (std::ranges::any_of(pair.link.cables, is_wireless)) {
      say("nodes {} and {} talk over Wi-Fi, whose delays every token waits for; join them with a cable", pair.from,
          pair.to);
    } else if (is_between_machines(pair) && !has_own_cable(pair) &&
               std::ranges::any_of(checkup_.pairs, [&](const auto& other) { return has_own_cable(other); })) {
      say("nodes {} and {} talk over the management network, while other pairs have cables of their own; check that "
          "theirs is plugged in, with addresses on one subnet at both ends",
          pair.from, pair.to);
    }
  }

  void on_cables(const Checkup::Pair& pair) {
    constexpr double kNearlyEqual = 0.6;
    if (pair.link.cables.empty()) return;
    const LinkPath best = std::ranges::max(pair.link.cables, {}, &LinkPath::bytes_per_s);
    std::vector<LinkPath> paths = pair.link.cables;
    paths.insert(paths.end(), pair.link.passed_over.begin(), pair.link.passed_over.end());
    for (size_t i = 0; i < paths.size(); ++i) {
      const LinkPath& path = paths[i];
      const bool is_used = i < pair.link.cables.size();
      const NetworkInterface own = interface_at(pair.from, path.local_address),
                             other = interface_at(pair.to, path.remote_address);
      if (is_used && own.mtu != other.mtu && own.mtu != 0 && other.mtu != 0) {
        say("{} of node {} has an MTU of {}, and {} of node {} one of {}; set the same at both ends", own.name,
            pair.from, own.mtu, other.name, pair.to, other.mtu);
      }
      if (path.transport != best.transport || !own.subnet_holds(path.remote_address) || own.is_wireless ||
          path.local_address == path.remote_address || is_on_common_network(pair, path)) {
        continue;
      }
      if (path.bytes_per_s == 0 && !is_used) {
        say("between nodes {} and {}, {} is not used ({}); check that cable and the firewalls", pair.from, pair.to,
            describe_path(path), path.why_unused);
      } else if (path.bytes_per_s < kNearlyEqual * best.bytes_per_s) {
        say("the links of nodes {} and {} are unequal: {} is slower than {}, at {}; if they should match, check that "
            "cable and its ports",
            pair.from, pair.to, describe_path(path), best.local_device, format_link_rate(best.bytes_per_s));
      }
    }
  }

  void on_slowest_link() {
    constexpr double kEnoughForTensor = 2e9 / 8;
    const Checkup::Pair* slowest = nullptr;
    for (const Checkup::Pair& pair : checkup_.pairs) {
      if (!is_between_machines(pair) || pair.speed.bytes_per_s == 0) continue;
      if (slowest == nullptr || pair.speed.bytes_per_s < slowest->speed.bytes_per_s) slowest = &pair;
    }
    if (slowest == nullptr || slowest->speed.bytes_per_s >= kEnoughForTensor) return;
    say("nodes {} and {} exchange only {}; --tensor sums over all nodes twice in every layer, so try --pipeline",
        slowest->from, slowest->to, format_link_rate(slowest->speed.bytes_per_s));
  }

  void on_rdma() {
    constexpr uint64_t kEnoughLockable = 1 << 30;
    std::set<size_t> without_device;
    for (const Checkup::Pair& pair : checkup_.pairs) {
      if (!is_between_machines(pair) || pair.link.cables.empty() || pair.link.cables[0].transport != "tcp") continue;
      for (const size_t rank : {pair.from, pair.to}) {
        if (node(rank).rdma_devices.empty()) without_device.insert(rank);
      }
      if (!without_device.contains(pair.from) && !without_device.contains(pair.to)) {
        say("nodes {} and {} both have RDMA devices but use TCP; check that `ibv_devinfo` shows active ports, on a "
            "cable "
            "that joins them",
            pair.from, pair.to);
      }
    }
    if (!without_device.empty()) {
      say("there is no RDMA device on {} {}, so data goes over TCP, which works but has more latency",
          without_device.size() == 1 ? "node" : "nodes", fmt::join(without_device, ", "));
    }
    for (size_t rank = 0; rank < checkup_.nodes.size(); ++rank) {
      if (node(rank).rdma_devices.empty() || node(rank).lockable_memory >= kEnoughLockable) continue;
      say("node {} may lock only {} of memory, and RDMA locks its buffers; start it under `ulimit -l unlimited`", rank,
          format_byte_size(node(rank).lockable_memory));
    }
  }

  const Checkup& checkup_;
  std::vector<std::string> advice_;
};

}  // namespace

std::vector<std::string> advise(const Checkup& checkup) { return Adviser(checkup).advise(); }

}  // namespace yoke
