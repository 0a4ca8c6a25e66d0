#include "plan/search.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <set>

#include "base/error.h"
#include "plan/arrange.h"
#include "plan/explain.h"

namespace yoke {
namespace {

// Past this many nodes, only the powers of two and the whole cluster are tried.
constexpr size_t kEveryCountUpTo = 8;
// Back ends pad an expert's slice to a tile of up to this many rows, so thinner ones waste memory and time.
constexpr size_t kThinnestExpertSlice = 64;

using Nodes = std::vector<size_t>;

Nodes all_nodes(const Hardware& hardware) {
  Nodes nodes(hardware.nodes.size());
  std::iota(nodes.begin(), nodes.end(), size_t{0});
  return nodes;
}

bool is_mixed(size_t nodes, size_t stages) { return stages > 1 && stages < nodes; }

size_t named_stages(const Wishes& wishes, size_t nodes) {
  return wishes.stages == Wishes::kStageForEachNode ? nodes : wishes.stages;
}

void check_wishes(const ModelWork& model, const Hardware& hardware, const Wishes& wishes) {
  const size_t nodes = hardware.nodes.size(), stages = std::max<size_t>(named_stages(wishes, nodes), 1);
  check_layout({nodes, stages, wishes.shares}, model.shape());
  if (is_mixed(nodes, stages) && !hardware.allows_mixed_layouts) {
    fail<UsageError>(
        "{} stages on {} nodes need collectives within a stage, which these nodes cannot form; use --tensor "
        "or --pipeline",
        stages, nodes);
  }
}

std::vector<double> speeds_alone(ModelWork& model, const Hardware& hardware, const PlannedJob& job,
                                 const Wishes& wishes) {
  Placement alone{.plan = {.stages = {{model.layers(), {0, 1}}}, .proportions = {1}},
                  .step_tokens = wishes.step_tokens != 0 ? wishes.step_tokens : wishes.most_step_tokens};
  std::vector<double> speeds;
  for (const size_t node : all_nodes(hardware)) {
    alone.nodes = {node};
    speeds.push_back(1 / estimate(model, hardware, alone, job).job_s);
  }
  return speeds;
}

// The required nodes, and then the others in some orders: the fastest first, the best linked, and the roomiest.
// Differences of less than twofold do not count in the last two, so for like nodes the three are one.
std::vector<Nodes> orders_of_joining(const Problem& problem) {
  const Hardware& hardware = problem.hardware;
  const auto sorted = [&](Nodes nodes, const auto& merit) {
    std::ranges::stable_sort(nodes, std::greater(),
                             [&](size_t node) { return std::pair(hardware.nodes[node].is_required, merit(node)); });
    return nodes;
  };
  const auto coarsely = [&](const Nodes& nodes, const auto& merit) {
    const double best = merit(*std::ranges::max_element(nodes, {}, merit));
    return sorted(nodes, [&](size_t node) { return std::ceil(std::log2(merit(node) / best)); });
  };
  const Nodes by_speed = sorted(all_nodes(hardware), [&](size_t node) { return problem.speeds[node]; });
  const Nodes by_memory =
      coarsely(by_speed, [&](size_t node) { return static_cast<double>(hardware.nodes[node].memory.bytes); });
  if (by_speed.size() < 3) return {by_speed, by_memory};
  Nodes by_link = coarsely({by_speed.begin() + 1, by_speed.end()}, [&](size_t node) {
    constexpr double kTypicalBytes = 1 << 18;
    const LinkModel& link = hardware.link_between(by_speed.front(), node);
    return 1 / (link.collective_s + kTypicalBytes / link.bytes_per_s());
  });
  by_link.insert(by_link.begin(), by_speed.front());
  return {by_speed, by_link, by_memory};
}

std::set<Nodes> sets_of_nodes(const Problem& problem) {
  const Hardware& hardware = problem.hardware;
  if (problem.wishes.stages != 0 || !problem.wishes.shares.empty()) return {all_nodes(hardware)};
  const auto required = static_cast<size_t>(std::ranges::count(hardware.nodes, true, &NodeModel::is_required));
  std::set<Nodes> sets;
  for (const Nodes& order : orders_of_joining(problem)) {
    for (size_t count = std::max<size_t>(required, 1); count <= order.size(); ++count) {
      if (count > kEveryCountUpTo && !std::has_single_bit(count) && count != required && count != order.size())
        continue;
      Nodes nodes(order.begin(), order.begin() + static_cast<ptrdiff_t>(count));
      std::ranges::sort(nodes);
      sets.insert(std::move(nodes));
    }
  }
  return sets;
}

// Teams of equal size, unless another count was named.
std::vector<size_t> counts_of_stages(const Problem& problem, size_t nodes) {
  if (problem.wishes.stages != 0) return {named_stages(problem.wishes, nodes)};
  std::vector<size_t> counts;
  for (size_t stages = 1; stages <= std::min(nodes, problem.model.layers().size()); ++stages) {
    if (nodes % stages == 0 && (problem.hardware.allows_mixed_layouts || !is_mixed(nodes, stages))) {
      counts.push_back(stages);
    }
  }
  return counts;
}

std::vector<ExpertPlacement> placements_of_experts(const Problem& problem, size_t widest_team) {
  const size_t width = problem.model.expert_width();
  if (width == 0 || widest_team == 1) return {ExpertPlacement::automatic};
  if (problem.wishes.experts != ExpertPlacement::automatic) return {problem.wishes.experts};
  if (width / widest_team < kThinnestExpertSlice) return {ExpertPlacement::whole};
  return {ExpertPlacement::split, ExpertPlacement::whole};
}

// By speed, with those that do not fit last. Of those that tie with the fastest, the one on fewest nodes comes first.
void rank(std::vector<Candidate>& candidates) {
  std::ranges::stable_sort(candidates, {}, [](const Candidate& candidate) {
    const Estimate& estimate = candidate.estimate;
    return std::pair(!estimate.fits(),
                     estimate.fits() ? estimate.job_s : estimate.memory[estimate.fullest_rank()].fullness());
  });
  const auto tied = std::ranges::find_if(candidates, [&](const Candidate& each) {
    return !each.estimate.fits() || each.estimate.job_s > kTie * candidates.front().estimate.job_s;
  });
  const auto plainest = std::ranges::min_element(candidates.begin(), tied, {},
                                                 [](const Candidate& each) { return each.placement.nodes.size(); });
  if (plainest != tied) std::rotate(candidates.begin(), plainest, std::next(plainest));
}

}  // namespace

Choice choose_plan(ModelWork& model, const Hardware& hardware, const PlannedJob& job, const Wishes& wishes) {
  check_wishes(model, hardware, wishes);
  const Problem problem{model, hardware, job, wishes, speeds_alone(model, hardware, job, wishes)};
  Choice choice;
  for (const Nodes& nodes : sets_of_nodes(problem)) {
    for (const size_t stages : counts_of_stages(problem, nodes.size())) {
      for (const ExpertPlacement experts : placements_of_experts(problem, divide_up(nodes.size(), stages))) {
        choice.candidates.push_back(arrange(problem, nodes, stages, experts));
      }
    }
  }
  rank(choice.candidates);
  choice.reason = explain(problem, choice.candidates);
  return choice;
}

}  // namespace yoke
