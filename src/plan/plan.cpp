#include "plan/plan.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "program/cost.h"

namespace yoke {
namespace {

constexpr size_t kMostNodes = 256;

// Of a lone rank that holds `layers`, and the embedding or the output matrix if it is at that end.
double stage_bytes(const Model& model, const WeightSource& weights, Range layers, bool is_first, bool is_last) {
  const Share share{.rank = 1,
                    .layers = layers,
                    .team = {1, 2},
                    .previous_team = {0, is_first ? 0U : 1U},
                    .next_team = {2, is_last ? 2U : 3U}};
  return static_cast<double>(ProgramCost(build_program(model, weights, share), false).weight_bytes());
}

}  // namespace

void check_layout(const Layout& layout, const ModelShape& shape) {
  if (layout.nodes == 0 || layout.nodes > kMostNodes) {
    fail<UsageError>("{} nodes were asked for; expected 1 to {}", layout.nodes, kMostNodes);
  }
  if (layout.stages == 0 || layout.stages > layout.nodes) {
    fail<UsageError>("{} stages need at least as many nodes, but there are {}; raise --nodes", layout.stages,
                     layout.nodes);
  }
  if (!layout.shares.empty() && layout.shares.size() != layout.nodes) {
    fail<UsageError>("--shares has {} entries; expected one for each of the {} nodes", layout.shares.size(),
                     layout.nodes);
  }
  if (!std::ranges::all_of(layout.shares, [](double share) { return share >= 1e-9 && share <= 1e15; })) {
    fail<UsageError>("every entry of --shares must be a positive number");
  }
  if (layout.layers && (layout.layers->begin >= layout.layers->end || layout.layers->end > shape.layers)) {
    fail<UsageError>("--layers {}:{} is not a range within the model's 0:{}", layout.layers->begin, layout.layers->end,
                     shape.layers);
  }
  if (shape.vocabulary < layout.nodes)
    fail("a vocabulary of {} cannot be split {} ways", shape.vocabulary, layout.nodes);
}

std::vector<size_t> cut_layers(size_t layers, size_t stages, const std::function<double(size_t, Range)>& cost_of) {
  const size_t fewest = layers >= stages ? 1 : 0;
  constexpr double kImpossible = std::numeric_limits<double>::infinity();
  // For the first s stages holding the first n layers: the least cost, and where the last of them begins.
  std::vector cost(stages + 1, std::vector(layers + 1, kImpossible));
  std::vector begins(stages + 1, std::vector<size_t>(layers + 1));
  cost[0][0] = 0;
  for (size_t stage = 0; stage < stages; ++stage) {
    for (size_t end = stage + 1 == stages ? layers : fewest; end <= layers; ++end) {
      for (size_t begin = 0; begin <= end - fewest; ++begin) {
        if (cost[stage][begin] == kImpossible) continue;
        const double total = cost[stage][begin] + cost_of(stage, {begin, end});
        if (total < cost[stage + 1][end]) cost[stage + 1][end] = total, begins[stage + 1][end] = begin;
      }
    }
  }
  std::vector<size_t> boundaries(stages + 1, layers);
  for (size_t stage = stages; stage > 0; --stage) boundaries[stage - 1] = begins[stage][boundaries[stage]];
  return boundaries;
}

Share Plan::share_of(size_t rank) const {
  const auto stage = std::ranges::find_if(stages, [&](const Stage& each) { return each.team.contains(rank); });
  Share share{
      rank, stage->layers, stage->team, {&proportions[stage->team.begin], proportions.data() + stage->team.end}};
  share.experts = experts;
  if (stage != stages.begin()) share.previous_team = std::prev(stage)->team;
  if (std::next(stage) != stages.end()) share.next_team = std::next(stage)->team;
  return share;
}

Plan make_plan(const Model& model, const WeightSource& weights, const Layout& layout) {
  check_layout(layout, model.shape());
  const Range layers = layout.layers.value_or(Range{0, model.shape().layers});
  Plan plan{.proportions = layout.shares.empty() ? std::vector<double>(layout.nodes, 1) : layout.shares,
            .experts = layout.experts};
  if (layout.stages == 1) {
    plan.stages.push_back({layers, {0, layout.nodes}});
    return plan;
  }

  std::vector<double> capacities;
  for (size_t stage = 0; stage < layout.stages; ++stage) {
    const Range team = even_piece(layout.nodes, stage, layout.stages);
    plan.stages.push_back({.team = team});
    capacities.push_back(std::accumulate(&plan.proportions[team.begin], plan.proportions.data() + team.end, 0.0));
  }
  std::vector<double> bytes_before = {stage_bytes(model, weights, {}, true, false)};
  for (size_t layer = layers.begin; layer < layers.end; ++layer) {
    bytes_before.push_back(bytes_before.back() + stage_bytes(model, weights, {layer, layer + 1}, false, false));
  }
  const double head_bytes = stage_bytes(model, weights, {}, false, true);
  // The sum of bytes^2 / capacity is least when bytes are in proportion to capacities.
  const std::vector<size_t> cuts = cut_layers(layers.size(), layout.stages, [&](size_t stage, Range held) {
    const double bytes = bytes_before[held.end] - (stage == 0 ? 0 : bytes_before[held.begin]) +
                         (stage + 1 == layout.stages ? head_bytes : 0);
    return bytes * bytes / capacities[stage];
  });
  for (size_t i = 0; i < layout.stages; ++i) plan.stages[i].layers = Range{cuts[i], cuts[i + 1]}.shifted(layers.begin);
  return plan;
}

}  // namespace yoke
