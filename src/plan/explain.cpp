#include "plan/explain.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/byte_size.h"

namespace yoke {
namespace {

std::string layout_of(const Candidate& candidate) { return describe_layout(candidate.placement.plan); }

std::string shortage(const Problem& problem, const Candidate& candidate) {
  const size_t rank = candidate.estimate.fullest_rank(), node = candidate.placement.nodes[rank];
  const RankMemory& memory = candidate.estimate.memory[rank];
  const bool is_alone = memory.pool_need == memory.total();
  const PlannedJob& job = problem.job;
  return fmt::format("{} {} {} for weights and a context of {} tokens{}, and the memory is {}",
                     problem.hardware.label(node), is_alone ? "needs" : "and the nodes that share its memory need",
                     format_byte_size(memory.pool_need), job.needed_context(),
                     job.batch == 1 ? "" : fmt::format(" in {} sequences", job.batch),
                     format_byte_size(memory.available));
}

std::string refusal(const Problem& problem, const Candidate& nearest) {
  const RankMemory& memory = nearest.estimate.memory[nearest.estimate.fullest_rank()];
  const uint64_t excess = memory.pool_need - memory.available;
  std::vector<std::string_view> remedies;
  if (problem.wishes.step_tokens != 0 && excess < memory.activations)
    remedies.emplace_back("a smaller --prefill-step-size");
  if (excess < memory.cache) remedies.emplace_back("a shorter context or a smaller batch");
  if (!problem.wishes.shares.empty()) remedies.emplace_back("other --shares");
  const auto is_narrow = [](WeightFormat format) { return format.bits <= 4; };
  const bool has_few_bits = std::ranges::any_of(problem.model.formats(), is_narrow);
  remedies.emplace_back(has_few_bits ? "a smaller model" : "fewer bits with --quantize");
  const size_t nodes = nearest.placement.nodes.size();
  return fmt::format("the model does not fit: {}{}; use {}, or give it more machines or memory",
                     shortage(problem, nearest), nodes == 1 ? "" : fmt::format(" ({})", layout_of(nearest)),
                     fmt::join(remedies, " or "));
}

// What a slower candidate loses most time to.
std::string loss_of(const Problem& problem, const Estimate& slower, const Estimate& faster) {
  TimeSpent prefill = slower.prefill, decode;
  prefill.add(faster.prefill, -1);
  decode.add(slower.decode, static_cast<double>(problem.job.decode_steps()));
  decode.add(faster.decode, -static_cast<double>(problem.job.decode_steps()));
  const bool in_prefill = prefill.total() > decode.total();
  return fmt::format("{} in {}", name_of((in_prefill ? prefill : decode).limit()), in_prefill ? "prefill" : "decode");
}

std::string comparison(const Problem& problem, const Candidate& best, const Candidate& other) {
  if (!other.estimate.fits()) return fmt::format("{} does not fit, as {}", layout_of(other), shortage(problem, other));
  const double ratio = other.estimate.job_s / best.estimate.job_s;
  if (ratio <= kTie) return fmt::format("{} would take about as long", layout_of(other));
  const std::string longer =
      ratio < 2 ? fmt::format("{:.0f}% longer", 100 * (ratio - 1)) : fmt::format("{:.1f} times as long", ratio);
  return fmt::format("{} would take {}, mostly for {}", layout_of(other), longer,
                     loss_of(problem, other.estimate, best.estimate));
}

// Such as "node 1 is 4.0 times slower than node 0"; empty if it is not much slower than the fastest of `nodes`.
std::string slowness(const Problem& problem, size_t node, const std::vector<size_t>& nodes) {
  constexpr double kNoticeable = 1.2;
  const size_t fastest = std::ranges::max(nodes, {}, [&](size_t each) { return problem.speeds[each]; });
  const double ratio = problem.speeds[fastest] / problem.speeds[node];
  return ratio < kNoticeable ? "" : fmt::format("{:.1f} times slower than node {}", ratio, fastest);
}

void add_unused_nodes(std::string& text, const Problem& problem, const std::vector<Candidate>& candidates) {
  const Candidate& best = candidates.front();
  const auto uses = [](const Candidate& each, size_t node) {
    return std::ranges::count(each.placement.nodes, node) != 0;
  };
  std::vector<std::string> labels;
  size_t example = 0;
  for (size_t node = 0; node < problem.hardware.nodes.size(); ++node) {
    if (uses(best, node)) continue;
    const std::string slower = slowness(problem, node, best.placement.nodes);
    labels.push_back(problem.hardware.label(node) + (slower.empty() ? "" : ", which is " + slower));
    example = node;
  }
  if (labels.empty()) return;
  const auto with_it = std::ranges::find_if(candidates, [&](const Candidate& each) {
    return uses(each, example) && each.placement.nodes.size() > best.placement.nodes.size();
  });
  text += fmt::format(" It leaves out {}: {}.", fmt::join(labels, " and "), comparison(problem, best, *with_it));
}

void add_small_shares(std::string& text, const Problem& problem, const Candidate& best) {
  constexpr double kSmall = 0.75;
  const std::vector<RankMemory>& ranks = best.estimate.memory;
  const auto weights = [&](size_t rank) { return static_cast<double>(ranks[rank].weights); };
  double total = 0;
  for (size_t rank = 0; rank < ranks.size(); ++rank) total += weights(rank);
  const size_t least = std::ranges::min_element(ranks, {}, &RankMemory::weights) - ranks.begin();
  if (!problem.wishes.shares.empty() || weights(least) > kSmall * total / static_cast<double>(ranks.size())) return;
  const size_t node = best.placement.nodes[least];
  const std::string slower = slowness(problem, node, best.placement.nodes);
  if (slower.empty() && ranks[least].fullness() < kSmall) return;
  text += fmt::format(" It gives {} only {:.0f}% of the weights, as it {}.", problem.hardware.label(node),
                      100 * weights(least) / total,
                      slower.empty() ? "has only " + format_byte_size(ranks[least].available) : "is " + slower);
}

}  // namespace

std::string describe_layout(const Plan& plan) {
  const size_t nodes = plan.ranks(), stages = plan.stages.size();
  if (nodes == 1) return "one node";
  const std::string split = stages == 1 ? "tensor" : stages == nodes ? "pipeline" : fmt::format("{} stages", stages);
  const char* experts = plan.experts == ExpertPlacement::whole   ? ", whole experts"
                        : plan.experts == ExpertPlacement::split ? ", split experts"
                                                                 : "";
  return fmt::format("{} on {} nodes{}", split, nodes, experts);
}

std::vector<std::string> sentences_of(const std::string& reason) {
  std::vector<std::string> sentences;
  for (size_t begin = 0; begin < reason.size();) {
    const size_t stop = std::min(reason.find(". Of the others", begin), reason.find(". It ", begin));
    const size_t end = stop == std::string::npos ? reason.size() : stop + 1;
    sentences.push_back(reason.substr(begin, end - begin));
    begin = end + 1;
  }
  return sentences;
}

std::string explain(const Problem& problem, const std::vector<Candidate>& candidates) {
  const Candidate& best = candidates.front();
  if (!best.estimate.fits()) return refusal(problem, best);
  std::string text = fmt::format("Prefill is limited by {}, and decode by {}.", name_of(best.estimate.prefill.limit()),
                                 name_of(best.estimate.decode.limit()));
  const auto rival = std::ranges::find_if(candidates.begin() + 1, candidates.end(), [&](const Candidate& each) {
    return best.placement.nodes.size() == problem.hardware.nodes.size() ||
           each.placement.nodes.size() <= best.placement.nodes.size();
  });
  if (rival != candidates.end()) text += fmt::format(" Of the others, {}.", comparison(problem, best, *rival));
  add_unused_nodes(text, problem, candidates);
  add_small_shares(text, problem, best);
  return text;
}

}  // namespace yoke
