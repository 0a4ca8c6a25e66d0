#include "cluster/deployment.h"

#include <algorithm>

#include "cluster/devices.h"
#include "cluster/shipping/shipping.h"

namespace yoke {
namespace {

bool share_processors(const NodeDescription& one, const NodeDescription& other) {
  return one.machine == other.machine && std::ranges::is_permutation(one.processors, other.processors);
}

// Ranks that have the same processors share them out, and are pinned when there is one for each thread.
void assign_threads(std::vector<Load>& loads, std::span<const Node> nodes) {
  std::vector<bool> is_assigned(nodes.size());
  for (size_t first = 0; first < nodes.size(); ++first) {
    if (is_assigned[first]) continue;
    const NodeDescription& machine = nodes[first].description;
    std::vector<size_t> sharers;
    for (size_t rank = first; rank < nodes.size(); ++rank) {
      if (share_processors(machine, nodes[rank].description)) sharers.push_back(rank);
    }
    size_t total = 0;
    for (const size_t rank : sharers) {
      const NodeDescription& node = nodes[rank].description;
      const size_t fair = std::max<size_t>(node.useful_threads / sharers.size(), 1);
      total += loads[rank].options.threads = node.resources.threads != 0 ? node.resources.threads : fair;
      is_assigned[rank] = true;
    }
    if (total > machine.processors.size()) continue;
    const int* next = machine.processors.data();
    for (const size_t rank : sharers) {
      BackendOptions& options = loads[rank].options;
      options.cores.assign(next, next + options.threads);
      next += options.threads;
    }
  }
}

// Ranks that see the same cards take them in turn.
size_t card_index(std::span<const Node> nodes, size_t rank) {
  const std::vector<Card>& cards = nodes[rank].description.cards;
  const auto sees_them = [&](const Node& other) { return other.description.cards == cards; };
  return cards.empty() ? 0 : std::ranges::count_if(nodes.first(rank), sees_them) % cards.size();
}

Card card_of(std::span<const Node> nodes, size_t rank) {
  const std::vector<Card>& cards = nodes[rank].description.cards;
  return cards.empty() ? Card() : cards[card_index(nodes, rank)];
}

MemoryBudget budget_of(const Node& node, const Card& card) {
  const NodeDescription& about = node.description;
  // Containers of one machine with unlike limits have memory of their own.
  const std::string part = about.device_memory != 0 ? card.id : std::to_string(about.host_memory);
  return {.bytes = about.usable_memory(),
          .is_shared = about.resources.memory == 0,
          .pool = about.machine + '/' + part,
          .host = node.is_local() ? "" : node.label(),
          .is_on_device = about.device_memory != 0};
}

StepLimits fit_nodes(const Deployment& deployment, Workload workload) {
  std::vector<MemoryBudget> budgets;
  workload.preferred_step_tokens = SIZE_MAX;
  for (const Node& node : deployment.nodes) {
    budgets.push_back(budget_of(node, card_of(deployment.nodes, budgets.size())));
    workload.preferred_step_tokens = std::min(workload.preferred_step_tokens, node.description.preferred_step_tokens);
  }
  try {
    return fit_limits(deployment.costs, deployment.shape.context, deployment.plan.stages.size(), workload, budgets);
  } catch (const Error& error) {
    if (std::ranges::none_of(budgets, &MemoryBudget::is_on_device)) throw;
    fail("{}. A GPU has only its own free memory; --device cpu uses the machine's", error.what());
  }
}

Share share_of(const Deployment& deployment, size_t rank, LoneShare lone) {
  Share share = deployment.plan.share_of(rank);
  const NodeDescription& own = deployment.nodes[rank].description;
  for (size_t member = share.team.begin; member < share.team.end; ++member) {
    const NodeDescription& other = deployment.nodes[member].description;
    share.team_rounds_alike &= other.arithmetic == own.arithmetic && other.release == own.release &&
                               card_of(deployment.nodes, member).name == card_of(deployment.nodes, rank).name;
  }
  if (lone.team > 1) share.team = {0, lone.team}, share.proportions.assign(lone.team, 1), share.peers = lone.peers;
  return share;
}

}  // namespace

void Deployment::require_context(size_t tokens, std::string_view what) const {
  if (tokens > shape.context) {
    fail("{} has {} tokens, past the model's context of {}; shorten it", what, tokens, shape.context);
  }
  if (tokens > limits.context) {
    fail(
        "{} has {} tokens, but the memory holds a context of {}; shorten it, or leave more memory for the cache with "
        "--quantize or --memory",
        what, tokens, limits.context);
  }
}

Deployment plan_deployment(ModelSource source, const ClusterOptions& options, const Workload& workload) {
  std::vector<Node> nodes = options.nodes.empty() ? local_nodes(options.layout.nodes, options.devices) : options.nodes;
  for (Node& node : nodes) node.description.resources.limit(options.threads, options.memory);
  Layout layout = options.layout;
  layout.nodes = nodes.size();
  if (options.rank_program.empty() && std::ranges::count_if(nodes, &Node::is_local) > 1) {
    fail<UsageError>("{} nodes need the path of the yoke program", nodes.size());
  }
  if (options.lone_share.team > 1 && nodes.size() > 1) {
    fail<UsageError>("--share-of times one share alone, but {} nodes were given; use one", nodes.size());
  }

  const auto weights = source.with_quantization(source.open_original_weights());
  const std::unique_ptr<Model> model = make_model(source.config(), *weights);
  build_checked_program(*model, *weights);

  Deployment deployment{.shape = model->shape(),
                        .plan = make_plan(*model, *weights, layout),
                        .nodes = std::move(nodes),
                        .transport = options.transport,
                        .rank_program = options.rank_program};
  std::vector<WeightSpec> used;
  for (size_t rank = 0; rank < layout.nodes; ++rank) {
    const Program program = build_program(*model, *weights, share_of(deployment, rank, options.lone_share));
    deployment.costs.emplace_back(program, options.precise);
    std::ranges::move(program.weight_specs(), std::back_inserter(used));
  }
  if (options.lone_share.team > 1) {
    deployment.undivided_cost.emplace(build_program(*model, *weights, deployment.plan.share_of(0)), options.precise);
  }
  deployment.limits = fit_nodes(deployment, workload);
  if (!source.quantization.empty()) source.magnitudes = recall_magnitudes(source, used);

  const std::vector<Plan::Stage>& stages = deployment.plan.stages;
  for (size_t rank = 0; rank < layout.nodes; ++rank) {
    const NodeDescription& node = deployment.nodes[rank].description;
    deployment.loads.push_back({source, share_of(deployment, rank, options.lone_share), stages.front().team,
                                stages.back().team, on_card(node.resources.device, card_index(deployment.nodes, rank)),
                                BackendOptions{deployment.limits, options.precise}});
    deployment.hosts.push_back(node.name);
    deployment.offered_as.push_back(rank);
  }
  deployment.source = std::move(source);
  deployment.options = options;
  deployment.options.nodes = deployment.nodes;
  deployment.options.may_measure = false;
  deployment.workload = workload;
  assign_threads(deployment.loads, deployment.nodes);
  return deployment;
}

}  // namespace yoke
