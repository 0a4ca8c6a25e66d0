#pragma once

#include <string>

#include "checkpoint/builtin_shapes.h"
#include "oracle/tiny_models.h"
#include "plan/search.h"

namespace yoke {

// A built-in shape or a config, ready to be planned.
struct PlannedModel : RandomModel {
  explicit PlannedModel(const std::string& name, std::optional<Range> layers = {}, bool precise = false)
      : RandomModel(builtin_shape_config(name).value_or(name)), work(*model, *weights, layers, precise) {}

  // Of a layout on the first nodes.
  Estimate estimated(const Hardware& hardware, const Layout& layout, const PlannedJob& job, size_t chunk = 512) {
    Placement placement{.plan = work.plan_by_bytes(layout), .step_tokens = chunk};
    for (size_t node = 0; node < layout.nodes; ++node) placement.nodes.push_back(node);
    return estimate(work, hardware, placement, job);
  }

  ModelWork work;
};

// A rate so high that it limits nothing.
inline constexpr double kEndless = 1e30;

inline Hardware like_nodes(size_t count, const NodeSpeed& speed,
                           const LinkModel& link = {.cable_bytes_per_s = kEndless}) {
  return {.nodes = std::vector(count, NodeModel{.memory = {uint64_t{1} << 50}, .speed = speed}), .link = link};
}

}  // namespace yoke
