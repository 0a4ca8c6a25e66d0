#include "cluster/network/survey.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <future>
#include <map>
#include <optional>
#include <set>

#include "cluster/network/node_client.h"

namespace yoke {
namespace {

// One node, and what came of trying to reach it.
struct Candidate {
  NamedPeer peer;
  std::string sighted_id;     // Empty for a named one.
  std::vector<Route> routes;  // Those to try next.
  std::optional<Introduction> introduction;
  Route route;
  std::string problem;
  bool is_unreachable = false;
};

struct Attempt {
  Route route;
  std::optional<NodeClient> client;
  std::string problem;
  bool is_unreachable = false;
};

void in_parallel(auto& items, const auto& work) {
  std::vector<std::future<void>> running;
  running.reserve(items.size());
  for (auto& item : items) running.push_back(std::async(std::launch::async, [&] { work(item); }));
  for (std::future<void>& each : running) each.get();
}

std::vector<Attempt> try_routes(const std::vector<Route>& routes, const ClusterKey& key,
                                std::chrono::milliseconds patience) {
  std::vector<Attempt> attempts(routes.size());
  for (size_t i = 0; i < routes.size(); ++i) attempts[i].route = routes[i];
  in_parallel(attempts, [&](Attempt& attempt) {
    try {
      attempt.client.emplace(attempt.route, key, patience);
    } catch (const Error& error) {
      attempt.problem = error.what();
      attempt.is_unreachable = dynamic_cast<const Unreachable*>(&error) != nullptr;
    }
  });
  return attempts;
}

// One at a time, since two routes may share a link.
Attempt& fastest(const std::vector<Attempt*>& open) {
  Attempt* best = open.front();
  double best_rate = 0;
  for (size_t i = 0; i < open.size() && open.size() > 1; ++i) {
    try {
      const double rate = open[i]->client->measure_bytes_per_second();
      if (rate > best_rate) std::tie(best, best_rate) = std::pair(open[i], rate);
    } catch (const Error&) {
      // A route that stalls is not the fastest.
    }
  }
  return *best;
}

void reach(Candidate& candidate, const ClusterKey& key) {
  const std::vector<Route> routes = std::exchange(candidate.routes, {});
  if (routes.empty()) return;
  // Addresses that lead nowhere must not hold up those that answer.
  constexpr std::chrono::milliseconds kGlance{300};
  const auto is_open = [](const Attempt& attempt) { return attempt.client.has_value(); };
  std::vector<Attempt> attempts;
  if (routes.size() > 1) attempts = try_routes(routes, key, kGlance);
  // A refusal settles nothing, since that address may be another machine's too.
  if (std::ranges::none_of(attempts, is_open)) attempts = try_routes(routes, key, kTimeToConnect);

  std::vector<Attempt*> open;
  for (Attempt& attempt : attempts) {
    if (is_open(attempt)) open.push_back(&attempt);
  }
  if (open.empty()) {
    const Attempt& telling = *std::ranges::min_element(attempts, {}, &Attempt::is_unreachable);
    if (candidate.problem.empty() || !telling.is_unreachable) candidate.problem = telling.problem;
    candidate.is_unreachable = std::ranges::any_of(attempts, &Attempt::is_unreachable);
    return;
  }
  Attempt& chosen = fastest(open);
  candidate.is_unreachable = false;
  try {
    candidate.introduction = chosen.client->introduction(candidate.peer.device);
    candidate.route = chosen.route;
  } catch (const Error& error) {
    candidate.problem = error.what();
  }
}

Route extended(Route route, const Endpoint& endpoint) {
  route.push_back(endpoint);
  return route;
}

// What the node at the end of `route` finds on its own links.
struct Lookout {
  Route route;
  std::vector<Sighting> sightings;
};

void add_sightings(std::vector<Candidate>& candidates, const Lookout& lookout) {
  for (const Sighting& sighting : lookout.sightings) {
    auto found = std::ranges::find_if(candidates, [&](const Candidate& each) {
      return each.sighted_id == sighting.id || (each.introduction && each.introduction->id == sighting.id);
    });
    if (found == candidates.end()) found = candidates.insert(found, {.sighted_id = sighting.id});
    if (found->introduction || (!found->problem.empty() && !found->is_unreachable)) continue;
    found->peer.endpoints.push_back(sighting.endpoint);
    found->routes.push_back(extended(lookout.route, sighting.endpoint));
  }
}

void discover_from(const std::vector<Route>& routes, std::vector<Candidate>& candidates, const ClusterKey& key) {
  std::vector<Lookout> lookouts;
  lookouts.reserve(routes.size());
  for (const Route& route : routes) lookouts.push_back({route});
  in_parallel(lookouts, [&](Lookout& lookout) {
    try {
      lookout.sightings = NodeClient(lookout.route, key).neighbours();
    } catch (const Error&) {
      // The node was there a moment ago. If it has gone, claiming it will say so.
    }
  });
  for (const Lookout& lookout : lookouts) add_sightings(candidates, lookout);
}

// Outwards from this machine, one hop in each round.
void explore(std::vector<Candidate>& candidates, bool discovers, const ClusterKey& key) {
  for (size_t hops = 1;; ++hops) {
    in_parallel(candidates, [&](Candidate& candidate) { reach(candidate, key); });
    std::vector<Route> frontier;
    for (const Candidate& candidate : candidates) {
      if (candidate.route.size() == hops) frontier.push_back(candidate.route);
    }
    if (frontier.empty()) return;
    for (Candidate& candidate : candidates) {
      if (!candidate.is_unreachable || !candidate.sighted_id.empty()) continue;
      for (const Route& route : frontier) {
        for (const Endpoint& endpoint : candidate.peer.endpoints) candidate.routes.push_back(extended(route, endpoint));
      }
    }
    if (discovers) discover_from(frontier, candidates, key);
  }
}

std::string label_of(const Candidate& candidate) {
  std::set<std::string> places;
  for (const Endpoint& endpoint : candidate.peer.endpoints) places.insert(format_endpoint(endpoint));
  return fmt::format("{} at {}", candidate.peer.name.empty() ? "the node" : candidate.peer.name,
                     fmt::join(places, " or "));
}

// Discovered nodes go by what they say of themselves, which does not depend on who answered first.
bool ranks_before(const Candidate& one, const Candidate& other) {
  if (!one.introduction || !other.introduction) return one.introduction && !other.introduction;
  return std::tie(one.introduction->description.name, one.introduction->endpoints) <
         std::tie(other.introduction->description.name, other.introduction->endpoints);
}

}  // namespace

Survey survey_nodes(const std::vector<NamedPeer>& peers, bool discovers, const ClusterKey& key) {
  std::vector<Candidate> candidates;
  for (const NamedPeer& peer : peers) {
    Candidate& candidate = candidates.emplace_back(Candidate{peer});
    for (const Endpoint& endpoint : peer.endpoints) candidate.routes.push_back({endpoint});
  }
  if (discovers) {
    constexpr double kSecondsToLook = 2;
    in_parallel(candidates, [&](Candidate& candidate) { reach(candidate, key); });
    add_sightings(candidates, {{}, discover_nodes(key, kSecondsToLook)});
  }
  explore(candidates, discovers, key);
  std::stable_sort(candidates.begin() + std::ssize(peers), candidates.end(), ranks_before);

  Survey survey;
  std::map<std::string, std::string> labels_by_id;
  for (Candidate& candidate : candidates) {
    const std::string label = label_of(candidate);
    const bool is_named = candidate.sighted_id.empty();
    const std::optional<Introduction>& found = candidate.introduction;
    if (!found) {
      survey.absentees.push_back({label, candidate.problem, is_named});
    } else if (const auto [first, is_new] = labels_by_id.emplace(found->id, label); !is_new) {
      if (is_named)
        survey.absentees.push_back({label, fmt::format("it is also {}; name each node once", first->second)});
    } else if (!found->busy_with.empty()) {
      survey.absentees.push_back({label, describe_busy_node(found->busy_with), is_named});
    } else {
      survey.nodes.push_back({found->description, candidate.route, key, candidate.peer.hints});
      if (!candidate.peer.name.empty()) survey.nodes.back().description.name = candidate.peer.name;
    }
  }
  return survey;
}

}  // namespace yoke
