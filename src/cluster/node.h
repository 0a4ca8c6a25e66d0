#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cluster/network/endpoint.h"
#include "cluster/network/key.h"
#include "cluster/node_description.h"

namespace yoke {

struct Hardware;

// Where a rank can run: on the head's machine, or on a `yoke node`.
struct Node {
  NodeDescription description;
  Route route;  // Empty for the head's machine.
  ClusterKey key;
  std::vector<std::string> hints;  // For GroupOptions.
  // The measurement that it took part in, if any, and its place there.
  std::shared_ptr<const Hardware> hardware;
  size_t hardware_index = 0;

  bool is_local() const { return route.empty(); }
  // For the user, such as "attic at 10.0.0.2:7720".
  std::string label() const { return is_local() ? description.name : description.name + " at " + format_route(route); }
};

// On this machine, with one device for all or one for each. Throws UsageError.
std::vector<Node> local_nodes(size_t count, std::span<const std::string> devices);

// Whether some of them cannot share memory or a loopback.
bool spans_machines(std::span<const Node> nodes);

}  // namespace yoke
