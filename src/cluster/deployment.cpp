#include "cluster/deployment.h"

#include <algorithm>
#include <numeric>

#include "base/environment.h"
#include "cluster/calibration.h"
#include "cluster/deployment_recall.h"
#include "cluster/node_hardware.h"
#include "cluster/node_resources.h"
#include "cluster/shipping/shipping.h"

namespace yoke {
namespace {

// What device_memory() has already set aside for a chunk's activations.
constexpr uint64_t kActivationReserve = 1'000'000'000;

class DoesNotFit : public Error {
 public:
  using Error::Error;
};

Share share_of(const Plan& plan, size_t rank, std::span<const RankResources> ranks, LoneShare lone,
               DrafterKind drafter) {
  Share share = plan.share_of(rank);
  if (share.is_last_stage()) share.drafter = drafter;
  for (size_t member = share.team.begin; member < share.team.end; ++member) {
    share.team_rounds_alike &= ranks[member].arithmetic == ranks[rank].arithmetic;
  }
  if (lone.team > 1) share.team = {0, lone.team}, share.proportions.assign(lone.team, 1), share.peers = lone.peers;
  return share;
}

// The footprints are those of ranks on devices, whose activations are allocated beside the weights.
StepLimits fit_nodes(const Deployment& deployment, std::span<const RankResources> ranks,
                     std::span<const Footprint> footprints, const Workload& workload) {
  std::vector<MemoryBudget> budgets;
  for (const RankResources& rank : ranks) budgets.push_back(rank.memory);
  const auto fit = [&] {
    return fit_limits(deployment.costs, deployment.shape.context, deployment.plan.stages.size(), workload, budgets);
  };
  const bool has_device = std::ranges::any_of(budgets, &MemoryBudget::is_on_device);
  try {
    const StepLimits limits = fit();
    if (!has_device) return limits;
    for (size_t rank = 0; rank < ranks.size(); ++rank) {
      const uint64_t activations = footprints[rank].activation_bytes(limits);
      budgets[rank].activations = activations - std::min(activations, kActivationReserve);
    }
    return fit();
  } catch (const Error& error) {
    fail<DoesNotFit>("{}{}", error.what(),
                     has_device ? ". A GPU has only its own free memory; --device cpu uses the machine's" : "");
  }
}

class Deployer {
 public:
  Deployer(ModelSource source, ClusterOptions options, const Workload& workload)
      : source_(std::move(source)),
        options_(std::move(options)),
        workload_(workload),
        weights_(source_.with_quantization(source_.open_original_weights())),
        model_(make_model(source_.config(), *weights_)),
        drafter_(choose_drafter(options_.speculation, source_, *model_, *weights_)) {
    workload_.preferred_step_tokens = wishes_of(options_, workload_).most_step_tokens;
  }

  Deployment deploy() && {
    const bool measures = wants_measuring();
    // Wrong usage is refused before anything is measured.
    const Placement plain = plain_placement();
    std::optional<ModelWork> work;
    if (measures) {
      work.emplace(*model_, *weights_, options_.layout.layers, options_.precise);
      refuse_if_hopeless(*work);
      calibrate(options_.nodes, build_program(*model_, *weights_, {.layers = work->layers()}), options_);
    } else if (!are_calibrated(options_.nodes) || options_.nodes.size() == 1) {
      try {
        Deployment deployment = deploy(plain);
        if (has_usual_context(deployment) || has_no_choice()) return deployment;
      } catch (const DoesNotFit&) {
        if (options_.lone_share.team > 1) throw;
      }
    }
    if (!work) work.emplace(*model_, *weights_, options_.layout.layers, options_.precise);
    const Planning planning = plan_for(*work, options_, workload_);
    return measures && planning.choice.fits() ? deploy_steadily(*work, planning) : deploy_best(planning);
  }

 private:
  bool wants_measuring() const {
    const Program whole = build_checked_program(*model_, *weights_);
    return options_.may_measure && !are_calibrated(options_.nodes) &&
           is_worth_measuring(options_, ProgramCost(whole, false).weight_bytes());
  }

  bool has_usual_context(const Deployment& deployment) const {
    return deployment.limits.context + 1 >= job_of(options_, workload_, deployment.shape.context).needed_context();
  }

  bool has_no_choice() const {
    return options_.nodes.size() == 1 || options_.layout.stages != 0 || !options_.layout.shares.empty();
  }

  // On every node, in one stage and equal shares unless others were named.
  Placement plain_placement() const {
    Layout layout = options_.layout;
    layout.stages = std::max<size_t>(layout.stages, 1);
    Placement placement{std::vector<size_t>(layout.nodes), make_plan(*model_, *weights_, layout),
                        workload_.step_tokens};
    std::iota(placement.nodes.begin(), placement.nodes.end(), size_t{0});
    return placement;
  }

  // What is more than all of the memory together needs no measuring to be refused.
  void refuse_if_hopeless(ModelWork& work) const {
    uint64_t memory = 0;
    for (const Node& node : options_.nodes) memory += node.description.usable_memory();
    const Footprint whole = work.undivided().footprint(0, work.count_parts(work.layers(), true, true));
    if (whole.weights > memory) deploy_best(plan_for(work, options_, workload_));
  }

  Deployment deploy_steadily(ModelWork& work, const Planning& planning) const {
    const LastPlan last_plan(default_cache_folder() / "plans", source_, options_, workload_);
    const std::optional<Candidate> last = last_plan.if_still_good(work, planning);
    if (last && last->placement != planning.choice.best().placement) {
      if (std::optional<Deployment> deployment = try_to_deploy(planning, *last)) {
        deployment->summary.emplace_back("Plan: It is that of the last start, which is still nearly the best.");
        return *std::move(deployment);
      }
    }
    last_plan.replace(planning.choice.best().placement);
    return deploy_best(planning);
  }

  // The planner leaves out some of what a Workload needs, such as snapshots, so a slower plan may be the one that fits.
  // Whether the model is refused, and in which words, is up to fit_limits().
  Deployment deploy_best(const Planning& planning) const {
    for (const Candidate& candidate : planning.choice.candidates) {
      if (!candidate.estimate.fits()) break;
      if (std::optional<Deployment> deployment = try_to_deploy(planning, candidate)) return *std::move(deployment);
    }
    Deployment nearest = deploy(planning.choice.best().placement);
    nearest.summary = summarise(planning, planning.choice.best(), are_calibrated(options_.nodes));
    return nearest;
  }

  std::optional<Deployment> try_to_deploy(const Planning& planning, const Candidate& candidate) const {
    try {
      Deployment deployment = deploy(candidate.placement);
      deployment.summary = summarise(planning, candidate, are_calibrated(options_.nodes));
      return deployment;
    } catch (const DoesNotFit&) {
      return std::nullopt;
    }
  }

  // Speculation that nobody asked for must not cost the model its room: first a prediction head goes, then guessing.
  Deployment deploy(const Placement& placement) const {
    const Speculation& wanted = options_.speculation;
    if (wanted.mode != Speculation::Mode::automatic || wanted.fixed_guesses != 0 || source_.has_draft()) {
      return deploy(placement, wanted, drafter_);
    }
    for (const DrafterKind drafter : {drafter_, DrafterKind::none}) {
      try {
        Deployment deployment = deploy(placement, wanted, drafter);
        if (drafter == DrafterKind::none || has_usual_context(deployment)) return deployment;
      } catch (const DoesNotFit&) {
        if (drafter == DrafterKind::none) break;
      }
    }
    return deploy(placement, {}, DrafterKind::none);
  }

  Deployment deploy(const Placement& placement, const Speculation& speculation, DrafterKind drafter) const {
    Deployment deployment{.shape = model_->shape(),
                          .plan = placement.plan,
                          .transport = options_.transport,
                          .rank_program = options_.rank_program,
                          .source = source_,
                          .options = options_,
                          .workload = workload_,
                          .offered_as = placement.nodes};
    deployment.options.may_measure = false;
    deployment.options.speculation = speculation;
    for (const size_t node : placement.nodes) deployment.nodes.push_back(options_.nodes[node]);
    const std::vector<RankResources> ranks = share_out(deployment.nodes);
    const Plan& plan = deployment.plan;
    std::vector<WeightSpec> used;
    std::vector<Footprint> footprints;
    for (size_t rank = 0; rank < ranks.size(); ++rank) {
      const Program program =
          build_program(source_, *weights_, share_of(plan, rank, ranks, options_.lone_share, drafter));
      deployment.costs.emplace_back(program, options_.precise);
      footprints.push_back(ranks[rank].memory.is_on_device ? count_work(program, options_.precise).footprint
                                                           : Footprint());
      std::ranges::move(program.weight_specs(), std::back_inserter(used));
    }
    if (options_.lone_share.team > 1) {
      deployment.undivided_cost.emplace(build_program(*model_, *weights_, plan.share_of(0)), options_.precise);
    }
    Workload workload = workload_;
    workload.step_tokens = placement.step_tokens;
    workload.guesses = speculation.most_guesses(has_recurrent_state(deployment.costs));
    deployment.limits = fit_nodes(deployment, ranks, footprints, workload);
    if (!source_.quantization.empty()) deployment.source.magnitudes = recall_magnitudes(source_, used);

    for (size_t rank = 0; rank < ranks.size(); ++rank) {
      const RankResources& own = ranks[rank];
      deployment.loads.push_back({deployment.source, share_of(plan, rank, ranks, options_.lone_share, drafter),
                                  plan.stages.front().team, plan.stages.back().team, own.device,
                                  BackendOptions{deployment.limits, options_.precise, own.threads, own.cores},
                                  workload_.is_watched});
      deployment.hosts.push_back(deployment.nodes[rank].description.name);
    }
    if (options_.layout.stages == 0 && ranks.size() > 1) deployment.summary = {"Plan: " + describe_layout(plan)};
    return deployment;
  }

  ModelSource source_;
  ClusterOptions options_;
  Workload workload_;
  std::shared_ptr<const WeightSource> weights_;
  std::unique_ptr<Model> model_;
  DrafterKind drafter_;
};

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
  ClusterOptions resolved = options;
  resolved.nodes = offered_nodes(options);
  const size_t nodes = resolved.layout.nodes = resolved.nodes.size();
  if (options.rank_program.empty() && std::ranges::count_if(resolved.nodes, &Node::is_local) > 1) {
    fail<UsageError>("{} nodes need the path of the yoke program", nodes);
  }
  if (options.lone_share.team > 1 && nodes > 1) {
    fail<UsageError>("--share-of times one share alone, but {} nodes were given; use one", nodes);
  }
  return Deployer(std::move(source), std::move(resolved), workload).deploy();
}

}  // namespace yoke
