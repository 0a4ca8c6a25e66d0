#include "comm/joining.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/interfaces.h"
#include "comm/routes.h"
#include "comm/survey.h"

namespace yoke {
namespace {

std::string describe_options(const Address& address) {
  return fmt::format("rank {} of {} over {}{}", address.rank, address.size, transport_text(address.transport),
                     address.spans_machines ? " across machines" : "");
}

std::optional<int> process_to_watch(const Address& own, const Address& peer) {
  if (peer.host != own.host || own.transport == Transport::tcp) return std::nullopt;
  return peer.process;
}

// Opens and connects one rank's part of the routes.
class Wirer {
 public:
  Wirer(size_t rank, const std::vector<Address>& addresses, const std::vector<Path>& paths,
        const std::vector<Route>& routes)
      : rank_(rank), addresses_(addresses), paths_(paths) {
    for (const Route& route : routes) {
      const auto place = std::ranges::find(route.ranks, rank);
      if (place != route.ranks.end()) stops_.push_back({&route, static_cast<size_t>(place - route.ranks.begin())});
    }
  }

  Wiring wire(Meeting& meeting) {
    std::map<WorkerKey, std::string> own_workers;
    for (const Stop stop : stops_) {
      for (const Route::Strand& strand : stop.route->strands) {
        if (stop.place > 0) open(stop, strand.hops[stop.place - 1], own_workers);
        if (stop.place < strand.hops.size()) open(stop, strand.hops[stop.place], own_workers);
      }
    }
    workers_ = meeting.gather(own_workers);

    wiring_.peers.resize(addresses_.size());
    std::vector<Relay::Duty> duties;
    for (const Stop stop : stops_) {
      if (stop.is_relay()) {
        add_duties(stop, duties);
      } else {
        add_peer(stop);
      }
    }
    if (!duties.empty()) wiring_.relay = std::make_unique<Relay>(rank_, std::move(relay_cables_), duties);
    return std::move(wiring_);
  }

 private:
  // A rank's place on a route.
  struct Stop {
    const Route* route;
    size_t place;

    size_t rank() const { return route->ranks[place]; }
    bool is_relay() const { return place > 0 && place + 1 < route->ranks.size(); }
  };
  using WorkerKey = std::pair<uint64_t, bool>;  // The port, and whether the worker is the relay's.

  WorkerKey key_of(Stop stop, size_t path) const { return {paths_[path].port_of(stop.rank()), stop.is_relay()}; }
  std::vector<std::unique_ptr<Cable>>& cables_of(Stop stop) { return stop.is_relay() ? relay_cables_ : wiring_.cables; }

  void open(Stop stop, size_t path, std::map<WorkerKey, std::string>& own_workers) {
    const WorkerKey key = key_of(stop, path);
    if (!cable_indices_.try_emplace(key, cables_of(stop).size()).second) return;
    cables_of(stop).push_back(std::make_unique<Cable>(
        addresses_[rank_].ports[key.first], stop.is_relay() ? Cable::Waiting::sleeps : Cable::Waiting::polls));
    own_workers[key] = cables_of(stop).back()->worker_address();
  }

  // From `stop` to the adjacent `place`.
  Wiring::Strand connect(Stop stop, size_t place, const Route::Strand& strand) {
    const size_t path = strand.hops[std::min(stop.place, place)], cable = cable_indices_.at(key_of(stop, path));
    const Stop next{stop.route, place};
    return {cable, cables_of(stop)[cable]->connect(workers_[next.rank()].at(key_of(next, path))), strand.weight};
  }

  void add_duties(Stop stop, std::vector<Relay::Duty>& duties) {
    const Route& route = *stop.route;
    for (size_t strand = 0; strand < route.strands.size(); ++strand) {
      const auto neighbour = [&](size_t place) {
        const Wiring::Strand link = connect(stop, place, route.strands[strand]);
        return Relay::Neighbour{route.ranks[place], relay_cables_[link.cable].get(), link.endpoint};
      };
      const Relay::Neighbour before = neighbour(stop.place - 1), after = neighbour(stop.place + 1);
      duties.push_back({{route.ranks.front(), route.ranks.back(), strand}, before, after});
      duties.push_back({{route.ranks.back(), route.ranks.front(), strand}, after, before});
    }
  }

  void add_peer(Stop stop) {
    const Route& route = *stop.route;
    const bool is_low_end = stop.place == 0;
    const size_t peer = is_low_end ? route.ranks.back() : route.ranks.front(), next = is_low_end ? 1 : stop.place - 1;
    wiring_.peers[peer] = {{}, route.ranks[next], process_to_watch(addresses_[rank_], addresses_[peer])};

    PeerLink& link = wiring_.report.emplace_back(PeerLink{peer});
    link.relays.assign(route.ranks.begin() + 1, route.ranks.end() - 1);
    if (!is_low_end) std::ranges::reverse(link.relays);
    for (const Route::Strand& strand : route.strands) {
      wiring_.peers[peer].strands.push_back(connect(stop, next, strand));
      if (link.relays.empty()) link.cables.push_back(report_path(addresses_, paths_[strand.hops[0]], rank_));
    }
    for (const Path& path : paths_) {
      if (path.joins(rank_, peer) && !path.is_usable())
        link.passed_over.push_back(report_path(addresses_, path, rank_));
    }
  }

  size_t rank_;
  const std::vector<Address>& addresses_;
  const std::vector<Path>& paths_;
  std::vector<Stop> stops_;
  std::map<WorkerKey, size_t> cable_indices_;
  std::vector<std::map<WorkerKey, std::string>> workers_;  // [ranks]
  std::vector<std::unique_ptr<Cable>> relay_cables_;
  Wiring wiring_;
};

}  // namespace

Joining::Joining(const GroupOptions& options, const std::atomic<bool>& cancelled)
    : own_{options.transport, options.spans_machines, options.rank, options.size, host_identity(), getpid()} {
  own_.ports = find_ports(options, notices_);
  if (!options.spans_machines) own_.transport = own_.ports[kLocalPort].transport;
  if (options.size == 1) return;
  if (options.spans_machines) {
    meeting_.emplace(options, cancelled, own_.ports);
  } else {
    local_cable_ = std::make_unique<Cable>(own_.ports[kLocalPort], Cable::Waiting::polls);
    own_.worker = local_cable_->worker_address();
  }
}

std::vector<Address> Joining::parse(const std::vector<std::string>& texts) const {
  if (texts.size() != own_.size) fail("found {} addresses, expected one for each of {} ranks", texts.size(), own_.size);
  std::vector<Address> addresses;
  for (Address expected = own_; addresses.size() < own_.size;) {
    expected.rank = addresses.size();
    const Address& address = addresses.emplace_back(parse_address(texts[expected.rank], expected.rank));
    if (address.library != own_.library) {
      fail("rank {} runs over {} and rank {} over {}; to join Macs, run `make build OPTIONS=-DYOKE_UCX=OFF` on Linux",
           address.rank, address.library, own_.rank, own_.library);
    }
    if (describe_options(address) != describe_options(expected)) {
      fail("found the address of {}, expected {}; give every rank the same options, and the addresses in rank order",
           describe_options(address), describe_options(expected));
    }
    if (address.host != own_.host && (!own_.spans_machines || own_.transport == Transport::shm)) {
      fail("ranks {} and {} are on different machines, which {} cannot join; use --transport auto", own_.rank,
           address.rank, own_.spans_machines ? "shared memory" : "a group for one machine");
    }
  }
  return addresses;
}

Wiring Joining::join(const std::vector<Address>& addresses) {
  if (!meeting_) return join_locally(addresses);
  try {
    return join_across_machines(addresses);
  } catch (const Error& error) {
    meeting_->give_up(error.what());
    throw;
  }
}

Wiring Joining::join_locally(const std::vector<Address>& addresses) {
  Wiring wiring;
  wiring.peers.resize(own_.size);
  for (size_t peer = 0; peer < own_.size; ++peer) {
    if (peer == own_.rank) continue;
    wiring.peers[peer] = {
        {{0, local_cable_->connect(addresses[peer].worker)}}, peer, process_to_watch(own_, addresses[peer])};
    wiring.report.push_back({peer, {report_path(addresses, {{own_.rank, peer}, {kLocalPort, kLocalPort}}, own_.rank)}});
  }
  if (local_cable_) wiring.cables.push_back(std::move(local_cable_));
  return wiring;
}

Wiring Joining::join_across_machines(const std::vector<Address>& addresses) {
  const std::vector<std::vector<Reach>> reaches = meeting_->explore(addresses);
  std::vector<Path> paths = list_paths(addresses, reaches);
  survey_paths(*meeting_, own_.rank, addresses, paths);
  const std::vector<Route> routes = choose_routes(addresses, paths);
  for (const Route& route : routes) {
    if (route.strands.empty()) fail_for_no_route(addresses, reaches, paths, route.ranks.front(), route.ranks.back());
  }
  Wiring wiring = Wirer(own_.rank, addresses, paths, routes).wire(*meeting_);
  add_notices(wiring.report);
  return wiring;
}

void Joining::add_notices(const std::vector<PeerLink>& report) {
  for (const PeerLink& link : report) {
    if (link.peer < own_.rank) continue;  // One end is enough to say so.
    if (!link.relays.empty()) {
      notices_.push_back(fmt::format("ranks {} and {} have no {}link, so their messages pass through rank {}",
                                     own_.rank, link.peer, link.passed_over.empty() ? "" : "good ",
                                     fmt::join(link.relays, " and rank ")));
    } else if (const auto rdma = std::ranges::find(link.passed_over, "rdma", &LinkPath::transport);
               rdma != link.passed_over.end() && link.cables[0].transport == "tcp") {
      notices_.push_back(fmt::format("ranks {} and {} use TCP and not RDMA on {}: {}", own_.rank, link.peer,
                                     rdma->local_device, rdma->why_unused));
    }
  }
}

}  // namespace yoke
