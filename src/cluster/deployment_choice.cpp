#include "cluster/deployment_choice.h"

#include <algorithm>

#include "cluster/link_summary.h"
#include "cluster/node_hardware.h"
#include "cluster/node_resources.h"

namespace yoke {
namespace {

// A model below the first size runs on any nodes at the pace of their fixed costs, so shares gain nothing. One below
// the second loads in about the time that measuring takes, and on one machine is best split by width.
constexpr uint64_t kTinyModelBytes = 16'000'000, kSmallModelBytes = 2'000'000'000;

// A faster plan is not worth having if it leaves room for a shorter conversation than this.
constexpr size_t kUsualContext = 16384;

bool is_mlx(const Node& node) { return node.description.resources.device == "mlx"; }

}  // namespace

// A typical prompt is taken to be as long as the chunk that the devices prefer, since faster ones get longer prompts.
PlannedJob job_of(const ClusterOptions& options, const Workload& workload, size_t model_context) {
  const size_t context = workload.max_context == 0 ? model_context : std::min(model_context, workload.max_context);
  PlannedJob job;
  job.prompt_tokens = std::min(options.prompt_tokens != 0 ? options.prompt_tokens : workload.preferred_step_tokens,
                               options.prompt_tokens != 0 ? context : divide_up(context, 2));
  job.generated_tokens = std::min(options.generated_tokens != 0 ? options.generated_tokens : job.generated_tokens,
                                  context - job.prompt_tokens + 1);
  if (!workload.shares_pages) job.batch = workload.sequences;
  const size_t wanted = workload.max_context != 0 ? context : std::max(kUsualContext, options.promised_context);
  if (options.prompt_tokens == 0) job.context = std::min(context, wanted);
  return job;
}

std::vector<Node> offered_nodes(const ClusterOptions& options) {
  std::vector<Node> nodes = options.nodes.empty() ? local_nodes(options.layout.nodes, options.devices) : options.nodes;
  for (Node& node : nodes) node.description.resources.limit(options.threads, options.memory);
  return nodes;
}

bool is_worth_measuring(const ClusterOptions& options, uint64_t weight_bytes) {
  const std::vector<Node>& nodes = options.nodes;
  const Layout& layout = options.layout;
  // A hostfile of Macs stands for MLX's own transport, which cannot be timed from here and is far quicker than TCP.
  if (options.are_started && (weight_bytes < kTinyModelBytes || std::ranges::all_of(nodes, is_mlx))) return false;
  const bool names_stages = layout.stages != 0;
  if (nodes.size() == 1 || (names_stages && !layout.shares.empty())) return false;
  if (!std::ranges::all_of(nodes, &Node::is_local)) return !names_stages || weight_bytes >= kTinyModelBytes;
  const std::vector<RankResources> ranks = share_out(nodes);
  const bool are_alike =
      std::ranges::count(ranks, ranks[0].arithmetic, &RankResources::arithmetic) == std::ssize(ranks);
  return are_alike ? !names_stages && weight_bytes >= kSmallModelBytes : weight_bytes >= kTinyModelBytes;
}

Hardware hardware_for(const ClusterOptions& options) {
  Hardware hardware = hardware_of(options.nodes);
  hardware.allows_mixed_layouts = options.layout.stages != 0 || std::ranges::none_of(options.nodes, is_mlx);
  for (NodeModel& node : hardware.nodes) node.is_required |= options.uses_every_node;
  if (options.uses_every_node || !are_calibrated(options.nodes) ||
      std::ranges::count_if(options.nodes, &Node::is_local) != 1)
    return hardware;
  constexpr double kFarSlower = 2;
  NodeModel& local = *std::ranges::find(hardware.nodes, true, &NodeModel::is_required);
  local.is_required = std::ranges::none_of(hardware.nodes, [&](const NodeModel& other) {
    return other.speed.read_bytes_per_s > kFarSlower * local.speed.read_bytes_per_s &&
           other.speed.matmul_flops_per_s > kFarSlower * local.speed.matmul_flops_per_s;
  });
  return hardware;
}

Wishes wishes_of(const ClusterOptions& options, const Workload& workload) {
  Wishes wishes{options.layout.stages, options.layout.shares, options.layout.experts, workload.step_tokens};
  if (workload.all_logits && wishes.step_tokens == 0) wishes.step_tokens = kScoringStepTokens;
  for (const Node& node : options.nodes) {
    wishes.most_step_tokens = std::min(wishes.most_step_tokens, node.description.preferred_step_tokens);
  }
  return wishes;
}

Planning plan_for(ModelWork& model, const ClusterOptions& options, const Workload& workload) {
  Planning planning{hardware_for(options), job_of(options, workload, model.shape().context)};
  const Wishes wishes = wishes_of(options, workload);
  for (PlannedJob& job = planning.job;; job.context = std::max(job.needed_context() / 4, kPageTokens)) {
    planning.choice = choose_plan(model, planning.hardware, job, wishes);
    if (planning.choice.fits() || job.needed_context() <= kPageTokens) return planning;
  }
}

std::vector<std::string> summarise(const Planning& planning, const Candidate& candidate, bool is_measured) {
  const std::string layout = describe_layout(candidate.placement.plan);
  if (!is_measured) return {fmt::format("Plan: {}, arranged to fit the memory", layout)};
  std::vector<std::string> lines = {fmt::format("Plan: {}; expect {} to read {} tokens, and then {:.1f} tokens/s",
                                                layout, format_duration(candidate.estimate.ttft_s),
                                                planning.job.batch * planning.job.prompt_tokens,
                                                candidate.estimate.generation_tps)};
  if (&candidate != &planning.choice.best()) return lines;
  for (const std::string& sentence : sentences_of(planning.choice.reason)) lines.push_back("Plan: " + sentence);
  return lines;
}

}  // namespace yoke
