#include "cluster/deployment.h"

#include "base/platform.h"
#include "checkpoint/quantize.h"
#include "cluster/devices.h"

namespace yoke {
namespace {

// Threads are pinned when there is a processor for each.
void assign_threads(std::vector<Load>& loads, size_t threads_per_node) {
  const Processors processors = available_processors();
  size_t total = 0;
  for (size_t rank = 0; rank < loads.size(); ++rank) {
    const size_t fair = std::max<size_t>(processors.useful_threads / loads.size(), 1);
    total += loads[rank].options.threads = threads_per_node != 0 ? threads_per_node : fair;
  }
  if (total > processors.ids.size()) return;
  const int* next = processors.ids.data();
  for (Load& load : loads) {
    load.options.cores.assign(next, next + load.options.threads);
    next += load.options.threads;
  }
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
  const size_t nodes = options.layout.nodes;
  if (options.devices.size() != 1 && options.devices.size() != nodes) {
    fail<UsageError>("--device has {} entries; expected one, or one for each of the {} nodes", options.devices.size(),
                     nodes);
  }
  if (options.rank_program.empty() && nodes != 1) fail<UsageError>("{} nodes need the path of the yoke program", nodes);

  const std::shared_ptr<const WeightSource> original = source.open_original_weights();
  const auto weights = source.with_quantization(original);
  const std::unique_ptr<Model> model = make_model(source.config(), *weights);
  build_checked_program(*model, *weights);

  Deployment deployment{model->shape(), make_plan(*model, *weights, options.layout)};
  const Plan& plan = deployment.plan;
  const auto device_of = [&](size_t rank) { return resolve_device(options.devices[rank % options.devices.size()]); };
  const auto share_of = [&](size_t rank) {
    Share share = plan.share_of(rank);
    for (size_t other = share.team.begin; other < share.team.end; ++other) {
      share.team_rounds_alike &= device_of(other) == device_of(rank);
    }
    return share;
  };
  std::vector<WeightSpec> used;
  for (size_t rank = 0; rank < nodes; ++rank) {
    const Program program = build_program(*model, *weights, share_of(rank));
    deployment.costs.emplace_back(program, options.precise);
    std::ranges::move(program.weight_specs(), std::back_inserter(used));
  }
  const MemoryBudget budget{options.memory != 0 ? options.memory : memory_limit(), options.memory == 0};
  deployment.limits = fit_limits(deployment.costs, deployment.shape.context, plan.stages.size(), workload, budget);
  if (!source.quantization.empty()) {
    source.magnitudes = measure_magnitudes(*original, used, parse_quantization(source.quantization));
  }

  for (size_t rank = 0; rank < nodes; ++rank) {
    deployment.loads.push_back({source, share_of(rank), plan.stages.front().team, plan.stages.back().team,
                                device_of(rank), BackendOptions{deployment.limits, options.precise},
                                options.transport});
  }
  assign_threads(deployment.loads, options.threads);
  deployment.hosts.assign(nodes, host_name());
  deployment.rank_program = options.rank_program;
  return deployment;
}

}  // namespace yoke
