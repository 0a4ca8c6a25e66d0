#include "cli/benchmark/planning.h"

#include "base/log.h"
#include "cluster/calibration.h"
#include "cluster/node_hardware.h"
#include "models/model.h"

namespace yoke::cli::benchmark {

Deployment plan_run(const ClusterFlags& cluster, ModelSource source, Sizes sizes, size_t first_nodes, LoneShare lone,
                    bool reuses_prompt) {
  source = cluster.complete(std::move(source));
  ClusterOptions options = cluster.options_with_nodes();
  if (first_nodes > options.nodes.size()) {
    fail<UsageError>("--first is {}, but there are only {}; add nodes with --nodes, --peers or --hostfile", first_nodes,
                     options.nodes.size());
  }
  if (first_nodes != 0) options.nodes.resize(first_nodes);
  if (cluster.wants_a_stage_for_each_node()) options.layout.stages = options.nodes.size();
  options.lone_share = lone;
  options.may_measure = true;
  options.prompt_tokens = sizes.prompt;
  options.generated_tokens = sizes.generated;
  const Workload workload{.sequences = sizes.batch,
                          .step_tokens = cluster.step_tokens(),
                          .snapshots = reuses_prompt ? kConversationWorkload.snapshots * sizes.batch : 0};
  Deployment deployment = plan_deployment(std::move(source), options, workload);
  deployment.require_context(sizes.prompt + sizes.generated - 1, "the prompt with its reply");
  for (const std::string& line : deployment.summary) log_line(line);
  return deployment;
}

std::string measure_nodes(Deployment& deployment) {
  constexpr uint64_t kLargestCachedBytes = 32'000'000;
  if (are_calibrated(deployment.nodes)) return "";
  uint64_t weight_bytes = 0;
  for (const ProgramCost& cost : deployment.costs) weight_bytes += cost.weight_bytes();
  if (weight_bytes <= kLargestCachedBytes) return "so small a model stays in the processor's caches";
  try {
    const ModelSource& source = deployment.source;
    const auto weights = source.with_quantization(source.open_original_weights());
    const Range layers{deployment.loads.front().share.layers.begin, deployment.loads.back().share.layers.end};
    calibrate(deployment.nodes, build_program(*make_model(source.config(), *weights), *weights, {.layers = layers}),
              deployment.options);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace yoke::cli::benchmark
