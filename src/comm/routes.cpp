#include "comm/routes.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>

#include "comm/tags.h"

namespace yoke {
namespace {

// Brief measurements on a busy machine are rough, so only large differences count.
constexpr double kSlowFactor = 3, kEqualShare = 0.7;
// A relay adds latency and takes its rank's time.
constexpr double kRelayFactor = 4;
constexpr uint32_t kFullWeight = 64;

using Pair = std::pair<size_t, size_t>;

// Tells a management network from a cable between two machines.
class SharedNetworks {
 public:
  SharedNetworks(const std::vector<Address>& addresses, const std::vector<Path>& paths) : addresses_(addresses) {
    for (const Path& path : paths) {
      if (!path.is_usable()) continue;
      for (const size_t rank : path.ranks) {
        hosts_behind_[{rank, path.port_of(rank)}].insert(addresses[path.other_than(rank)].host);
      }
    }
  }

  // `path` was usable when this was made.
  bool contain(const Path& path) const {
    return !path.is_local() && std::ranges::any_of(path.ranks, [&](size_t rank) {
      const size_t index = path.port_of(rank);
      return addresses_[rank].ports[index].is_general || hosts_behind_.at({rank, index}).size() > 1;
    });
  }

 private:
  const std::vector<Address>& addresses_;
  std::map<Pair, std::set<std::string>> hosts_behind_;  // By rank and port.
};

class Chooser {
 public:
  Chooser(const std::vector<Address>& addresses, std::vector<Path>& paths)
      : addresses_(addresses), paths_(paths), shared_(addresses, paths) {
    for (size_t index = 0; index < paths.size(); ++index) {
      if (paths[index].is_usable()) direct_[{paths[index].ranks[0], paths[index].ranks[1]}].push_back(index);
    }
  }

  std::vector<Route> choose() {
    for (auto& [pair, indices] : direct_) choose_cables(indices);
    std::vector<Route> routes;
    for (size_t low = 0; low < addresses_.size(); ++low) {
      for (size_t high = low + 1; high < addresses_.size(); ++high) routes.push_back(route(low, high));
    }
    for (const Route& found : routes) {
      if (found.ranks.size() <= 2) continue;
      for (const size_t index : cables(found.ranks.front(), found.ranks.back())) {
        paths_[index].why_unused = "a shared network, far slower than the way through other ranks";
      }
    }
    return routes;
  }

 private:
  const Port& port(const Path& path, size_t end) const { return addresses_[path.ranks[end]].ports[path.ports[end]]; }
  bool is_rdma(const Path& path) const { return port(path, 0).transport == Transport::rdma; }
  bool is_hinted(const Path& path) const { return port(path, 0).is_hinted && port(path, 1).is_hinted; }
  bool is_tunnel(const Path& path) const { return port(path, 0).is_tunnel || port(path, 1).is_tunnel; }
  bool is_shared(const Path& path) const { return shared_.contain(path); }

  bool overlap(const Path& one, const Path& other) const {
    return std::ranges::any_of(std::array<size_t, 2>{0, 1}, [&](size_t end) {
      const Port &a = port(one, end), &b = port(other, end);
      return a.device == b.device || (!a.interface.empty() && a.interface == b.interface);
    });
  }

  // Passes over each path that some other of them beats.
  void eliminate(std::vector<size_t>& indices, const char* reason, auto beats) {
    for (const size_t index : indices) {
      const auto beats_it = [&](size_t other) { return beats(paths_[other], paths_[index]); };
      if (std::ranges::any_of(indices, beats_it)) paths_[index].why_unused = reason;
    }
    std::erase_if(indices, [&](size_t index) { return !paths_[index].is_usable(); });
  }

  void choose_cables(std::vector<size_t>& indices) {
    using P = const Path&;
    // A tunnel runs over one of the other paths, however well it measures.
    eliminate(indices, "a tunnel, and there is a real link",
              [&](P a, P b) { return !is_tunnel(a) && is_tunnel(b) && !is_hinted(b); });
    eliminate(indices, "RDMA runs on the same cable",
              [&](P a, P b) { return is_rdma(a) && !is_rdma(b) && overlap(a, b); });
    // Latency comes first, because decoding is all small messages.
    eliminate(indices, "another path has far lower latency",
              [](P a, P b) { return is_far_later(b.latency_s, a.latency_s); });
    eliminate(indices, "another path is far faster", [&](P a, P b) {
      const bool both_are_named = is_hinted(a) && is_hinted(b) && !is_shared(b);
      return !both_are_named && a.bytes_per_s > b.bytes_per_s * kSlowFactor;
    });
    eliminate(indices, "another path has RDMA", [&](P a, P b) { return is_rdma(a) && !is_rdma(b); });
    eliminate(indices, "a shared network, and there is a direct cable",
              [&](P a, P b) { return !is_shared(a) && is_shared(b) && !is_hinted(b); });
    eliminate(indices, "other paths were named",
              [&](P a, P b) { return is_hinted(a) && !is_hinted(b) && (!is_shared(a) || is_shared(b)); });

    std::ranges::stable_sort(indices, std::greater(), [&](size_t index) { return paths_[index].bytes_per_s; });
    std::vector<size_t> chosen;
    for (const size_t index : indices) {
      if (std::ranges::any_of(chosen, [&](size_t other) { return overlap(paths_[index], paths_[other]); })) {
        paths_[index].why_unused = "its device is in use through another address";
      } else if (chosen.size() == kMaxStrands) {
        paths_[index].why_unused = fmt::format("at most {} cables are used", kMaxStrands);
      } else {
        chosen.push_back(index);
      }
    }
    indices = std::move(chosen);
  }

  // The fastest first.
  std::span<const size_t> cables(size_t one, size_t other) const {
    const auto found = direct_.find(std::minmax(one, other));
    return found == direct_.end() ? std::span<const size_t>() : found->second;
  }

  double rate(std::span<const size_t> indices) const {
    double sum = 0;
    for (const size_t index : indices) sum += paths_[index].bytes_per_s;
    return sum;
  }

  // The fewest hops of at least `least_rate` each, and among those the least relayed over so far. Empty if none.
  std::vector<size_t> shortest_chain(size_t from, size_t to, double least_rate) {
    constexpr size_t kHopCost = kMaxRanks * kMaxRanks * kMaxRanks, kUnreached = std::numeric_limits<size_t>::max();
    std::vector<size_t> cost(addresses_.size(), kUnreached), previous(addresses_.size());
    cost[from] = 0;
    for (std::set<Pair> open = {{0, from}}; !open.empty(); open.erase(open.begin())) {
      const size_t rank = open.begin()->second;
      for (size_t next = 0; next < addresses_.size(); ++next) {
        const std::span<const size_t> hop = cables(rank, next);
        if (hop.empty() || rate(hop) < least_rate || (least_rate > 0 && is_shared(paths_[hop[0]]))) continue;
        const size_t total = cost[rank] + kHopCost + load_[std::minmax(rank, next)];
        if (total >= cost[next]) continue;
        cost[next] = total;
        previous[next] = rank;
        open.emplace(total, next);
      }
    }
    if (cost[to] == kUnreached) return {};
    std::vector<size_t> chain = {to};
    for (; chain.back() != from; chain.push_back(previous[chain.back()])) {
      ++load_[std::minmax(chain.back(), previous[chain.back()])];
    }
    std::ranges::reverse(chain);
    return chain;
  }

  Route route(size_t low, size_t high) {
    const std::span<const size_t> direct = cables(low, high);
    Route found;
    if (direct.empty() || (is_shared(paths_[direct[0]]) && !is_hinted(paths_[direct[0]]))) {
      found.ranks = shortest_chain(low, high, rate(direct) * kRelayFactor);
    }
    if (found.ranks.empty()) found.ranks = {low, high};

    found.strands.resize(kMaxStrands);
    for (size_t hop = 0; hop + 1 < found.ranks.size(); ++hop) {
      const std::span<const size_t> indices = cables(found.ranks[hop], found.ranks[hop + 1]);
      found.strands.resize(std::min(found.strands.size(), indices.size()));
      for (size_t strand = 0; strand < found.strands.size(); ++strand) {
        found.strands[strand].hops.push_back(indices[strand]);
      }
    }
    weigh(found.strands);
    return found;
  }

  void weigh(std::vector<Route::Strand>& strands) const {
    if (strands.size() < 2) return;
    const auto slowest_hop = [&](const Route::Strand& strand) {
      double least = std::numeric_limits<double>::max();
      for (const size_t index : strand.hops) least = std::min(least, paths_[index].bytes_per_s);
      return least;
    };
    for (Route::Strand& strand : strands) {
      const double share = slowest_hop(strand) / slowest_hop(strands[0]);
      strand.weight = share >= kEqualShare ? kFullWeight : static_cast<uint32_t>(std::ceil(share * kFullWeight));
    }
    std::ranges::stable_sort(strands, {}, [&](const Route::Strand& strand) {
      double latency = 0;
      for (const size_t index : strand.hops) latency += paths_[index].latency_s;
      return latency;
    });
  }

  const std::vector<Address>& addresses_;
  std::vector<Path>& paths_;
  SharedNetworks shared_;
  std::map<Pair, std::vector<size_t>> direct_;  // By pair of ranks.
  std::map<Pair, size_t> load_;                 // How many relayed routes cross each pair.
};

}  // namespace

std::vector<bool> find_deciding_rates(const std::vector<Address>& addresses, const std::vector<Path>& paths) {
  const SharedNetworks shared(addresses, paths);
  std::map<std::array<size_t, 2>, size_t> candidates;  // By pair of ranks.
  bool has_network = false, has_cable = false;
  for (const Path& path : paths) {
    if (!path.is_usable() || path.is_local()) continue;
    ++candidates[path.ranks];
    (shared.contain(path) ? has_network : has_cable) = true;
  }
  // A pair's only path still competes if a chain of cables might beat a shared network.
  std::vector<bool> decides(paths.size());
  for (size_t index = 0; index < paths.size(); ++index) {
    decides[index] = candidates[paths[index].ranks] > 1 || (has_network && has_cable);
  }
  return decides;
}

std::vector<Route> choose_routes(const std::vector<Address>& addresses, std::vector<Path>& paths) {
  return Chooser(addresses, paths).choose();
}

}  // namespace yoke
