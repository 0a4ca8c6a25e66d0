#include "cluster/deployment_recall.h"

#include "base/file.h"
#include "base/version.h"
#include "cluster/digest.h"
#include "cluster/node_resources.h"

namespace yoke {
namespace {

constexpr uint32_t kRecallVersion = 1;
constexpr double kNearlyAsGood = 1.1;

struct Record {
  std::vector<size_t> nodes;
  std::vector<std::pair<Range, Range>> stages;  // Layers and team.
  std::vector<double> proportions;
  ExpertPlacement experts = ExpertPlacement::automatic;
  size_t step_tokens = 0;

  void fields(auto& visit) { visit(nodes, stages, proportions, experts, step_tokens); }
};

// Addresses and free memory change between starts, so they are no part of it.
std::string name_for(const ModelSource& source, const ClusterOptions& options, const Workload& workload) {
  std::string key;
  wire::Writer write(key);
  const Layout& layout = options.layout;
  write(std::string(version()), source.config_text, source.quantization, options.precise, layout.stages, layout.shares,
        layout.layers.value_or(Range()), layout.experts, options.prompt_tokens, options.generated_tokens,
        workload.sequences, workload.step_tokens, workload.all_logits, workload.max_context, workload.shares_pages);
  const std::vector<RankResources> ranks = share_out(options.nodes);
  for (size_t node = 0; node < ranks.size(); ++node) {
    write(options.nodes[node].description.name, options.nodes[node].is_local(), ranks[node].arithmetic,
          ranks[node].threads);
  }
  return to_hex(sha256(key)).substr(0, 32);
}

// The file holds a record's bytes, and a digest of them and of its own name.
using Contents = std::pair<std::string, Digest>;

std::optional<Placement> read_placement(const std::filesystem::path& path) {
  try {
    const auto [bytes, digest] = wire::decode<Contents>(kRecallVersion, read_file(path));
    if (digest != digest_of(path.filename().string(), bytes)) return std::nullopt;
    const auto record = wire::decode<Record>(kRecallVersion, bytes);
    Placement placement{
        record.nodes, {.proportions = record.proportions, .experts = record.experts}, record.step_tokens};
    for (const auto& [layers, team] : record.stages) placement.plan.stages.push_back({layers, team});
    return placement;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

LastPlan::LastPlan(const std::filesystem::path& folder, const ModelSource& source, const ClusterOptions& options,
                   const Workload& workload)
    : path_(folder / name_for(source, options, workload)) {}

std::optional<Candidate> LastPlan::if_still_good(ModelWork& model, const Planning& planning) const {
  const std::optional<Placement> placement = read_placement(path_);
  if (!placement) return std::nullopt;
  Candidate last{*placement, estimate(model, planning.hardware, *placement, planning.job)};
  const bool is_good =
      last.estimate.fits() && last.estimate.job_s <= kNearlyAsGood * planning.choice.best().estimate.job_s;
  return is_good ? std::optional(std::move(last)) : std::nullopt;
}

void LastPlan::replace(const Placement& placement) const {
  Record record{placement.nodes, {}, placement.plan.proportions, placement.plan.experts, placement.step_tokens};
  for (const Plan::Stage& stage : placement.plan.stages) record.stages.emplace_back(stage.layers, stage.team);
  const std::string bytes = wire::encode(kRecallVersion, record);
  std::error_code ignored;
  std::filesystem::create_directories(path_.parent_path(), ignored);
  try {
    OutputFile file(path_);
    file.write(wire::encode(kRecallVersion, Contents(bytes, digest_of(path_.filename().string(), bytes))));
    file.commit();
  } catch (const Error&) {
    return;  // A read-only home must not stop a model.
  }
}

}  // namespace yoke
