#include "cluster/membership.h"

#include <algorithm>
#include <future>
#include <utility>

#include "base/platform.h"
#include "cluster/messages.h"

namespace yoke {
namespace {

constexpr Seconds kLookPeriod{1}, kFirstSuspension{60};
constexpr size_t kMostSuspensions = 4;

Clock::time_point from_now(Seconds wait) { return Clock::now() + std::chrono::duration_cast<Clock::duration>(wait); }

void add_route(std::vector<Route>& routes, Route route) {
  if (std::ranges::count(routes, route) == 0) routes.push_back(std::move(route));
}

// A node's loopback is not ours, and one that we reach on our loopback has no cable to lose.
std::vector<Endpoint> other_endpoints(const Route& route, std::vector<Endpoint> endpoints) {
  std::erase_if(endpoints, [&](const Endpoint& each) { return each.is_loopback() || route.back().is_loopback(); });
  return endpoints;
}

bool is_next_to(const Node& node, const Endpoint& endpoint) {
  return std::ranges::any_of(node.description.interfaces,
                             [&](const NetworkInterface& each) { return each.subnet_holds(endpoint.host); });
}

// All are tried at once.
std::vector<std::future<NodeClient>> open_routes(const std::vector<Route>& routes, const ClusterKey& key,
                                                 Seconds patience) {
  std::vector<std::future<NodeClient>> attempts;
  attempts.reserve(routes.size());
  for (const Route& route : routes) {
    attempts.push_back(std::async(std::launch::async, NodeClient::within, patience, route, key));
  }
  return attempts;
}

}  // namespace

Membership::Membership(std::vector<Node> nodes, Seconds deadline, std::function<void()> on_return)
    : deadline_(deadline), on_return_(std::move(on_return)) {
  for (Node& node : nodes) {
    if (!node.is_local() && ticket_.empty()) ticket_ = random_hexadecimal(16);
    Route route = node.route;
    members_.push_back({std::move(node), std::move(route)});
  }
}

Membership::~Membership() {
  {
    const std::scoped_lock lock(mutex_);
    is_closing_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

NodeLease Membership::lease(size_t index, NodeClient client, const std::string& node_id) {
  NodeLease lease = std::move(client).claim({host_name(), ticket_, node_id, deadline_.count()});
  const std::scoped_lock lock(mutex_);
  members_[index].known = lease.node;
  return lease;
}

NodeLease Membership::claim(size_t index) {
  return lease(index, NodeClient::within(deadline_, node(index).route, node(index).key), "");
}

// A node that was started again may have another device, so it must introduce itself first.
NodeLease Membership::reclaim(size_t index, std::span<const size_t> relays) {
  Member& member = members_[index];
  std::vector<Route> routes = {member.node.route};
  const std::vector<Endpoint> endpoints = other_endpoints(member.first_route, member.known.endpoints);
  for (const Endpoint& endpoint : endpoints) add_route(routes, {endpoint});
  for (const size_t relay : relays) {
    for (const Endpoint& endpoint : endpoints) {
      Route route = node(relay).route;
      route.push_back(endpoint);
      if (is_next_to(node(relay), endpoint)) add_route(routes, std::move(route));
    }
  }

  std::vector<std::future<NodeClient>> attempts = open_routes(routes, member.node.key, glance());
  for (size_t i = 0; i < routes.size(); ++i) {
    try {
      NodeLease found = lease(index, attempts[i].get(), std::string(member.known.id));
      const std::scoped_lock lock(mutex_);
      member.node.route = routes[i];
      return found;
    } catch (const Error&) {
      // Most routes lead nowhere even when all is well.
    }
  }
  fail("no route leads to it");
}

void Membership::mark_lost(size_t index, std::string reason, std::optional<Seconds> wait) {
  const std::scoped_lock lock(mutex_);
  members_[index].absence = std::move(reason);
  members_[index].next_look = wait ? std::optional(from_now(*wait)) : std::nullopt;
  if (!thread_.joinable()) thread_ = std::thread([this] { look_for_the_lost(); });
  changed_.notify_one();
}

void Membership::lose(size_t index, std::string reason) { mark_lost(index, std::move(reason), kLookPeriod); }

void Membership::suspend(size_t index, std::string reason) {
  std::unique_lock lock(mutex_);
  Member& member = members_[index];
  if (Clock::now() - std::exchange(member.suspended_at, Clock::now()) > std::chrono::hours(1)) member.suspensions = 0;
  const size_t earlier = member.suspensions++;
  lock.unlock();
  mark_lost(index, std::move(reason),
            earlier < kMostSuspensions ? std::optional(kFirstSuspension * (1U << earlier)) : std::nullopt);
}

std::vector<size_t> Membership::take_back() {
  const std::scoped_lock lock(mutex_);
  has_returns_ = false;
  std::vector<size_t> returned;
  for (size_t index = 0; index < size(); ++index) {
    Member& member = members_[index];
    if (!member.found) continue;
    member.node = *std::exchange(member.found, {});
    member.absence.clear();
    returned.push_back(index);
  }
  return returned;
}

void Membership::look_for_the_lost() {
  const auto due = [](const Member& member) { return member.next_look.value_or(Clock::time_point::max()); };
  for (std::unique_lock lock(mutex_); !is_closing_;) {
    Member& member = *std::ranges::min_element(members_, {}, due);
    if (!member.next_look) {
      changed_.wait(lock);
    } else if (changed_.wait_until(lock, due(member)) == std::cv_status::timeout && !is_closing_) {
      const Member sought = member;
      lock.unlock();
      std::optional<Node> found = look_for(sought);
      lock.lock();
      member.next_look = found ? std::nullopt : std::optional(from_now(kLookPeriod));
      if (!found) continue;
      member.found = std::move(found);
      has_returns_ = true;
      lock.unlock();
      on_return_();
      lock.lock();
    }
  }
}

std::optional<Node> Membership::look_for(const Member& member) const {
  Node node = member.node;
  if (node.is_local()) return node;
  std::vector<Route> routes = {member.first_route};
  add_route(routes, node.route);
  for (const Endpoint& endpoint : other_endpoints(member.first_route, member.known.endpoints)) {
    add_route(routes, {endpoint});
  }
  std::vector<std::future<NodeClient>> attempts = open_routes(routes, node.key, glance());
  for (size_t i = 0; i < routes.size(); ++i) {
    try {
      Introduction found = attempts[i].get().introduction(node.description.resources.device);
      // Some of a machine's addresses, such as a container bridge's, are other machines' too.
      if (!found.busy_with.empty() || (i != 0 && found.id != member.known.id)) continue;
      found.description.name = node.description.name;
      if (found.id != member.known.id) node.description = std::move(found.description);
      node.route = routes[i];
      return node;
    } catch (const std::exception&) {
      // It is looked for again.
    }
  }
  return std::nullopt;
}

}  // namespace yoke
