#include "plan/arrange.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "plan/timing.h"

namespace yoke {
namespace {

constexpr size_t kSmallestChunk = 16;
constexpr size_t kTypicalChunk = 512;  // For comparing shares and cuts.
constexpr size_t kMostReliefs = 6;

bool beats(const Candidate& challenger, const Candidate& holder) {
  const Estimate &one = challenger.estimate, &other = holder.estimate;
  if (one.fits() != other.fits()) return one.fits();
  if (one.fits()) return one.job_s * kTie < other.job_s;
  return one.memory[one.fullest_rank()].fullness() < other.memory[other.fullest_rank()].fullness();
}

void keep_better(Candidate& holder, Candidate challenger) {
  if (beats(challenger, holder)) holder = std::move(challenger);
}

// What any range of layers would cost one stage.
class StageCosts {
 public:
  StageCosts(const Problem& problem, const Placement& placement, size_t stage) {
    const PlannedJob& job = problem.job;
    const size_t stages = placement.plan.stages.size(), groups = std::min(job.batch, stages);
    const StageTimer timer(problem.model, problem.hardware, placement, stage);
    const size_t chunk = std::min(placement.step_tokens, job.prompt_tokens), first = (job.prompt_tokens - chunk) / 2;
    StepShape middle_chunk = prefill_step(job, {first, first + chunk});
    middle_chunk.outputs = 0;
    const double chunks = static_cast<double>(job.batch * job.prompt_tokens) / static_cast<double>(chunk);
    const auto decode_steps = static_cast<double>(groups * job.decode_steps());
    // Decode keeps the stages busy together only if there are several sequences.
    const double decode_overlap = static_cast<double>(groups - 1) / static_cast<double>(stages - 1);
    std::vector<double> overlapping, all;
    for (size_t part = 0; part < problem.model.parts(); ++part) {
      const double prefill = chunks * timer.part_time(part, middle_chunk, true).total();
      const double decode = decode_steps * timer.part_time(part, decode_step(job, groups), groups > 1).total();
      overlapping.push_back(prefill + decode_overlap * decode);
      all.push_back(prefill + decode);
    }
    const auto sums = [&](const std::vector<double>& of_parts) {
      return Sums(problem.model, of_parts, stage == 0, stage + 1 == stages);
    };
    overlapping_s_ = sums(overlapping);
    all_s_ = sums(all);

    const Range team = placement.plan.stages[stage].team;
    for (size_t member = 0; member < team.size(); ++member) {
      const auto memory =
          static_cast<double>(problem.hardware.nodes[placement.nodes[team.begin + member]].memory.bytes);
      std::vector<double> held;
      double activations = 0;
      for (const std::vector<Work>& part : timer.team().parts) {
        const Footprint& own = part[member].footprint;
        const StepLimits limits =
            limits_for_context(job.needed_context(), placement.step_tokens, own.window, job.batch);
        held.push_back(static_cast<double>(own.weights + own.cache_bytes(limits)) / memory);
        activations = std::max(activations, static_cast<double>(own.activation_bytes(limits)) / memory);
      }
      fullness_.push_back(sums(held));
      fullness_.back().constant += activations;
    }
  }

  // The time that other stages can work through, and all of it.
  double overlapping_s(Range layers) const { return overlapping_s_.of(layers); }
  double all_s(Range layers) const { return all_s_.of(layers); }
  double fullness(Range layers) const {
    double fullest = 0;
    for (const Sums& member : fullness_) fullest = std::max(fullest, member.of(layers));
    return fullest;
  }

 private:
  struct Sums {
    Sums() = default;
    Sums(const ModelWork& model, const std::vector<double>& of_parts, bool is_first, bool is_last)
        : constant((is_first ? of_parts[ModelWork::kEmbedding] : 0) + (is_last ? of_parts[ModelWork::kHead] : 0)) {
      for (size_t layer = model.layers().begin; layer < model.layers().end; ++layer) {
        before.push_back(before.back() + of_parts[model.part_of_layer(layer)]);
      }
    }

    double of(Range layers) const { return constant + before[layers.end] - before[layers.begin]; }

    double constant = 0;
    std::vector<double> before = {0};
  };

  Sums overlapping_s_, all_s_;
  std::vector<Sums> fullness_;  // For each member, as a part of its memory.
};

class Arranger {
 public:
  Arranger(const Problem& problem, const std::vector<size_t>& nodes, size_t stages, ExpertPlacement experts)
      : problem_(problem), outline_{nodes, {.experts = experts}, problem.wishes.step_tokens} {
    if (outline_.step_tokens == 0) outline_.step_tokens = std::min(kTypicalChunk, problem.wishes.most_step_tokens);
    for (size_t stage = 0; stage < stages; ++stage) {
      outline_.plan.stages.push_back({problem.model.layers(), even_piece(nodes.size(), stage, stages)});
    }
  }

  Candidate best() const {
    const Plan& plan = outline_.plan;
    if (const std::vector<double>& shares = problem_.wishes.shares; !shares.empty()) {
      Placement named = outline_;
      named.plan = problem_.model.plan_by_bytes({shares.size(), plan.stages.size(), shares, {}, plan.experts});
      return with_best_chunk(std::move(named));
    }
    const std::vector<double> equal(outline_.nodes.size(), 1);
    std::vector<double> by_speed;
    by_speed.reserve(equal.size());
    for (const size_t node : outline_.nodes) by_speed.push_back(problem_.speeds[node]);
    by_speed = normalised(by_speed);

    Candidate best = with_proportions(equal);
    if (is_hopeless()) return best;
    Candidate bounded = by_speed == equal ? best : with_proportions(by_speed);
    for (size_t tries = 0; tries < kMostReliefs && !bounded.estimate.fits(); ++tries) {
      keep_better(best, bounded);
      const std::vector<double> relieved = relieve(bounded);
      if (relieved == bounded.placement.plan.proportions) break;
      bounded = with_proportions(relieved);
    }
    keep_better(best, std::move(bounded));
    return best;
  }

 private:
  // Each try of other shares counts the Programs afresh. That is wasted on some of the nodes that cannot even hold the
  // weights together, but with all of them it finds what a refusal should say.
  bool is_hopeless() const {
    const ModelWork& model = problem_.model;
    uint64_t memory = 0;
    for (const size_t node : outline_.nodes) memory += problem_.hardware.nodes[node].memory.bytes;
    return outline_.nodes.size() < problem_.hardware.nodes.size() &&
           memory < model.undivided().footprint(0, model.count_parts(model.layers(), true, true)).weights;
  }

  Candidate estimated(Placement placement) const {
    Estimate result = estimate(problem_.model, problem_.hardware, placement, problem_.job);
    return {std::move(placement), std::move(result)};
  }

  // The largest of each team becomes 1. Two digits are as good as the speeds are known.
  std::vector<double> normalised(std::vector<double> proportions) const {
    for (const Plan::Stage& stage : outline_.plan.stages) {
      const auto team = std::span(proportions).subspan(stage.team.begin, stage.team.size());
      const double largest = std::ranges::max(team);
      for (double& proportion : team) proportion = std::max(std::round(100 * proportion / largest), 1.0) / 100;
    }
    return proportions;
  }

  // Moves width from the members that are too full to the others of their team, as far as those have room. Shares come
  // in whole heads, so one move may not be enough.
  std::vector<double> relieve(const Candidate& candidate) const {
    constexpr double kMargin = 0.98;
    std::vector<double> proportions = candidate.placement.plan.proportions;
    for (const Plan::Stage& stage : outline_.plan.stages) {
      std::vector<double> most;
      double excess = 0, room = 0;
      for (size_t rank = stage.team.begin; rank < stage.team.end; ++rank) {
        most.push_back(kMargin * proportions[rank] / candidate.estimate.memory[rank].fullness());
        (most.back() < proportions[rank] ? excess : room) += std::abs(most.back() - proportions[rank]);
      }
      if (room == 0) continue;
      for (size_t member = 0; member < most.size(); ++member) {
        double& proportion = proportions[stage.team.begin + member];
        proportion = std::min(most[member], std::lerp(proportion, most[member], excess / room));
      }
    }
    return normalised(std::move(proportions));
  }

  // Stages that take equally long suit long prompts. One sequence's decode is fastest with all that fits on the fastest
  // nodes. Both are tried.
  Candidate with_proportions(const std::vector<double>& proportions) const {
    Placement placement = outline_;
    placement.plan.proportions = proportions;
    const size_t stages = placement.plan.stages.size();
    if (stages == 1) return with_best_chunk(std::move(placement));

    std::vector<StageCosts> costs;
    const Range layers = problem_.model.layers();
    double scale = 0;  // No stage takes longer.
    for (size_t stage = 0; stage < stages; ++stage) {
      scale = std::max(scale, costs.emplace_back(problem_, placement, stage).all_s({0, layers.size()}));
    }
    const auto cut = [&](const auto& cost_of) {
      constexpr double kOverflow = 1e6;  // Outweighs any time.
      const std::vector<size_t> cuts = cut_layers(layers.size(), stages, [&](size_t stage, Range held) {
        const double fullness = costs[stage].fullness(held);
        return cost_of(costs[stage], held) + (fullness > 1 ? kOverflow * (fullness - 1) * fullness : 0);
      });
      for (size_t i = 0; i < stages; ++i)
        placement.plan.stages[i].layers = Range{cuts[i], cuts[i + 1]}.shifted(layers.begin);
      return with_best_chunk(placement);
    };
    Candidate best = cut([&](const StageCosts& stage, Range held) {
      const double part = stage.overlapping_s(held) / scale;
      return part * part * part * part;  // The sum is then mostly the slowest stage's.
    });
    keep_better(best, cut([&](const StageCosts& stage, Range held) { return stage.all_s(held) / scale; }));
    return best;
  }

  Candidate with_best_chunk(Placement placement) const {
    if (problem_.wishes.step_tokens != 0) return estimated(std::move(placement));
    placement.step_tokens = problem_.wishes.most_step_tokens;
    Candidate best = estimated(placement);
    while ((placement.step_tokens /= 2) >= kSmallestChunk) {
      Candidate smaller = estimated(placement);
      if (smaller.estimate.fits() && best.estimate.fits()) {
        if (smaller.estimate.ttft_s > best.estimate.ttft_s * kTie) break;
        if (smaller.estimate.ttft_s * kTie > best.estimate.ttft_s) continue;
      }
      best = std::move(smaller);
    }
    return best;
  }

  const Problem& problem_;
  Placement outline_;  // Without proportions or cuts.
};

}  // namespace

Candidate arrange(const Problem& problem, const std::vector<size_t>& nodes, size_t stages, ExpertPlacement experts) {
  return Arranger(problem, nodes, stages, experts).best();
}

}  // namespace yoke
