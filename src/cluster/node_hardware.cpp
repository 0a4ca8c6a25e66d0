#include "cluster/node_hardware.h"

#include <algorithm>

#include "cluster/node_resources.h"

namespace yoke {
namespace {

// Only the proportions matter: they make a few nodes split each layer rather than form a pipeline.
constexpr double kUsualReadRate = 50e9, kUsualMatmulRate = 500e9;
constexpr LinkModel kUsualLink{.collective_s = 5e-6, .message_s = 2e-6, .cable_bytes_per_s = 5e9};

}  // namespace

bool are_calibrated(std::span<const Node> nodes) {
  return std::ranges::all_of(nodes,
                             [&](const Node& node) { return node.hardware && node.hardware == nodes[0].hardware; });
}

Hardware hardware_of(std::span<const Node> nodes) {
  const bool is_measured = are_calibrated(nodes);
  const std::vector<RankResources> resources = share_out(nodes);
  Hardware hardware{.link = kUsualLink};
  for (size_t index = 0; index < nodes.size(); ++index) {
    const Node& node = nodes[index];
    NodeModel& model =
        hardware.nodes.emplace_back(is_measured ? node.hardware->nodes[node.hardware_index]
                                                : NodeModel{.speed = {kUsualReadRate, kUsualMatmulRate}});
    model.name = resources[index].memory.host;
    model.memory = resources[index].memory;
    if (model.memory.is_shared) model.memory.bytes -= model.memory.bytes / 10;
    model.arithmetic = resources[index].arithmetic;
    model.halves_steps = model.arithmetic.starts_with("cpu");
    model.is_required = node.is_local() || !is_measured;
    for (size_t other = 0; is_measured && other < index; ++other) {
      hardware.pairs.push_back(
          {other, index, node.hardware->link_between(nodes[other].hardware_index, node.hardware_index)});
    }
  }
  return hardware;
}

}  // namespace yoke
