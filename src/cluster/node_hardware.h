#pragma once

#include <span>

#include "cluster/deployment.h"
#include "plan/hardware.h"

namespace yoke {

// What the planner is told of the nodes: their memory, and the speeds that they carry. If some carry none, all are
// taken to be alike and well linked.
Hardware hardware_of(std::span<const Node> nodes);
bool are_calibrated(std::span<const Node> nodes);

}  // namespace yoke
