// What each rank gets of its machine, when ranks run on some nodes together.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cluster/node.h"
#include "plan/limits.h"

namespace yoke {

struct RankResources {
  std::string device;      // As a Load names it.
  std::string arithmetic;  // Ranks with the same one round alike.
  size_t threads = 1;
  std::vector<int> cores;  // As in BackendOptions.
  MemoryBudget memory;
};

// One for each node. Those of one machine share out its cores and take its cards in turn.
std::vector<RankResources> share_out(std::span<const Node> nodes);

}  // namespace yoke
