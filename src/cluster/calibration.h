// Measuring how fast some nodes and their links are at one model's work.
#pragma once

#include <span>

#include "cluster/deployment.h"
#include "plan/hardware.h"

namespace yoke {

// Starts a rank on each node, has them all time small likenesses of `model` and their links, and gives each Node the
// result. It takes a second or two, and for each rank 128 MB to 512 MB but at most a quarter of its memory.
void calibrate(std::span<Node> nodes, const Program& model, const ClusterOptions& options);

// Nodes of one description whose speeds differ by no more than noise all get those of the middle one, and so equal
// shares. A machine's speed alone is that of its first node. Those with the same `twins` entry are alike whatever was
// measured.
void even_out(std::span<NodeModel> nodes, std::span<const std::string> descriptions, std::span<const size_t> twins);

}  // namespace yoke
