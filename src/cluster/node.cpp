#include "cluster/node.h"

#include <algorithm>

#include "base/error.h"

namespace yoke {

std::vector<Node> local_nodes(size_t count, std::span<const std::string> devices) {
  if (devices.size() != 1 && devices.size() != count) {
    fail<UsageError>("--device has {} entries; expected one, or one for each of the {} nodes", devices.size(), count);
  }
  std::vector<Node> nodes;
  nodes.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    nodes.push_back(i < devices.size() ? Node{describe_this_machine({devices[i]})} : nodes.front());
  }
  return nodes;
}

bool spans_machines(std::span<const Node> nodes) {
  return std::ranges::any_of(
      nodes, [&](const Node& node) { return node.description.identity != nodes.front().description.identity; });
}

}  // namespace yoke
