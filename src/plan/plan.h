#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "models/model.h"

namespace yoke {

// The split that the user asked for.
struct Layout {
  size_t nodes = 1, stages = 1;
  std::vector<double> shares;   // One proportion for each node, or none for equal ones.
  std::optional<Range> layers;  // All by default.
  ExpertPlacement experts = ExpertPlacement::automatic;
};

// Who holds what: pipeline stages, each a range of layers whose width is split over a team of ranks.
struct Plan {
  struct Stage {
    Range layers, team;

    bool operator==(const Stage&) const = default;
  };
  std::vector<Stage> stages;
  std::vector<double> proportions;  // For each rank.
  ExpertPlacement experts = ExpertPlacement::automatic;

  size_t ranks() const { return proportions.size(); }
  Share share_of(size_t rank) const;
  bool operator==(const Plan&) const = default;
};

// Throws unless a model of this shape can be split so.
void check_layout(const Layout& layout, const ModelShape& shape);

// The boundaries between stages for which the sum of cost_of(stage, its layers) is least. No stage goes without a
// layer while there are enough.
std::vector<size_t> cut_layers(size_t layers, size_t stages, const std::function<double(size_t, Range)>& cost_of);

// Teams are as equal in size as can be, and stages hold bytes in proportion to their teams' shares.
Plan make_plan(const Model& model, const WeightSource& weights, const Layout& layout);

}  // namespace yoke
