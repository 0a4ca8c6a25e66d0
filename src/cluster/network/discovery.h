// Finding nodes on the local IPv4 links. A query goes to 224.0.0.1, which is every host of a link, on each interface.
// Queries and answers are signed with the cluster's key, and a node ignores any other, so a stranger gets no answer.
#pragma once

#include <string>
#include <vector>

#include "base/file.h"
#include "cluster/network/endpoint.h"
#include "cluster/network/key.h"

namespace yoke {

// A node has one of these for each link on which it answers.
struct Sighting {
  std::string id;
  Endpoint endpoint;

  void fields(auto& visit) { visit(id, endpoint); }
  auto operator<=>(const Sighting&) const = default;
};

inline constexpr double kSecondsToDiscover = 0.5;

// Takes kSecondsToDiscover or, while nobody has answered, up to `most_seconds`.
std::vector<Sighting> discover_nodes(const ClusterKey& key, double most_seconds);

// The addresses at which a socket that is bound to `listening` can be reached, in order.
std::vector<Endpoint> reachable_endpoints(const Endpoint& listening);

// A node's side. Several on one machine share the port.
class DiscoveryResponder {
 public:
  // Throws if the port cannot be had.
  DiscoveryResponder(Sighting self, ClusterKey key);

  // When this is readable, answer() has something to do.
  const Descriptor& socket() const { return queries_; }
  void answer();

 private:
  Sighting self_;
  ClusterKey key_;
  Descriptor queries_, answers_;
};

}  // namespace yoke
