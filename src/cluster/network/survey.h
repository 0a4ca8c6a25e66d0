#pragma once

#include <string>
#include <vector>

#include "cluster/node.h"

namespace yoke {

// A node that the user named, or that was started for us.
struct NamedPeer {
  std::vector<Endpoint> endpoints;  // At least one. Not all need lead anywhere.
  std::string name;                 // In place of the machine's own, unless empty.
  std::string device = "auto";
  std::vector<std::string> hints;
};

struct Survey {
  struct Absentee {
    std::string label, problem;
    bool is_named = true;  // Or else discovered.
  };

  std::vector<Node> nodes;  // Those ready to serve: the named ones in their order, and then the rest by name.
  std::vector<Absentee> absentees;
};

// Introduces us to the `peers` and, with `discovers`, to every node that answers on our links or on theirs. Each gets
// the fastest route that we have. One that we cannot reach is tried through the others.
Survey survey_nodes(const std::vector<NamedPeer>& peers, bool discovers, const ClusterKey& key);

}  // namespace yoke
