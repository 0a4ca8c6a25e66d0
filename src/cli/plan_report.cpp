#include "cli/plan_report.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/byte_size.h"
#include "base/json.h"
#include "cli/io.h"
#include "cluster/link_summary.h"

namespace yoke::cli {
namespace {

using Row = std::vector<std::string>;

// About three significant digits, without an exponent.
std::string figure(double value) {
  return fmt::format("{:.{}f}", value, value >= 100 ? 0 : value >= 10 ? 1 : value >= 1 ? 2 : value >= 0.1 ? 3 : 4);
}

double part_of_width(const Share& share) {
  return share.proportions[share.member()] / std::accumulate(share.proportions.begin(), share.proportions.end(), 0.0);
}

std::string candidate_table(const Choice& choice) {
  std::vector<Row> rows = {
      {"Layout", "Nodes", "Fullest node", "Chunk", "First token, s", "Limited by", "Tokens/s", "Limited by"}};
  for (const auto& [placement, estimate] : choice.candidates) {
    const RankMemory& fullest = estimate.memory[estimate.fullest_rank()];
    const std::vector<size_t>& nodes = placement.nodes;
    const bool is_a_run = nodes.size() > 2 && nodes.back() - nodes.front() + 1 == nodes.size();
    Row row = {describe_layout(placement.plan),
               is_a_run ? fmt::format("{}-{}", nodes.front(), nodes.back()) : fmt::format("{}", fmt::join(nodes, ",")),
               fmt::format("{} of {}", format_byte_size(fullest.pool_need), format_byte_size(fullest.available))};
    if (estimate.fits()) {
      row.insert(row.end(), {std::to_string(placement.step_tokens), figure(estimate.ttft_s),
                             std::string(name_of(estimate.prefill.limit())), figure(estimate.generation_tps),
                             std::string(name_of(estimate.decode.limit()))});
    } else {
      row.insert(row.end(), {"-", "does not fit"});
    }
    rows.push_back(std::move(row));
  }
  return align_columns(rows);
}

std::string rank_table(const Candidate& candidate, const Hardware& hardware) {
  std::vector<Row> rows = {{"Layers", "Width", "Weights", "Cache", "Activations", "Memory", "Node"}};
  for (size_t rank = 0; rank < candidate.placement.nodes.size(); ++rank) {
    const Share share = candidate.placement.plan.share_of(rank);
    const RankMemory& memory = candidate.estimate.memory[rank];
    rows.push_back({fmt::format("{}:{}", share.layers.begin, share.layers.end),
                    fmt::format("{:.0f}%", 100 * part_of_width(share)), format_byte_size(memory.weights),
                    format_byte_size(memory.cache), format_byte_size(memory.activations),
                    format_byte_size(memory.available), hardware.label(candidate.placement.nodes[rank])});
  }
  return align_columns(rows);
}

double gigabytes(uint64_t bytes) { return static_cast<double>(bytes) / 1e9; }

Json time_as_json(const TimeSpent& time) {
  Json seconds = Json::object();
  for (const Cause cause : kCauses) seconds[std::string(name_of(cause))] = time[cause];
  return {{"limit", name_of(time.limit())}, {"seconds", seconds}};
}

Json candidate_as_json(const Candidate& candidate, const Hardware& hardware) {
  const auto& [placement, estimate] = candidate;
  Json ranks = Json::array();
  for (size_t rank = 0; rank < placement.nodes.size(); ++rank) {
    const Share share = placement.plan.share_of(rank);
    const RankMemory& memory = estimate.memory[rank];
    ranks.push_back({{"node", placement.nodes[rank]},
                     {"name", hardware.nodes[placement.nodes[rank]].name},
                     {"layers", Json::array({share.layers.begin, share.layers.end})},
                     {"width", part_of_width(share)},
                     {"weights_gb", gigabytes(memory.weights)},
                     {"cache_gb", gigabytes(memory.cache)},
                     {"activations_gb", gigabytes(memory.activations)},
                     {"memory_gb", gigabytes(memory.total())},
                     {"available_gb", gigabytes(memory.available)}});
  }
  const ExpertPlacement experts = placement.plan.experts;
  return {
      {"layout", describe_layout(placement.plan)},
      {"nodes", placement.nodes.size()},
      {"stages", placement.plan.stages.size()},
      {"experts",
       experts == ExpertPlacement::automatic ? Json() : Json(experts == ExpertPlacement::whole ? "whole" : "split")},
      {"prefill_step_size", placement.step_tokens},
      {"fits", estimate.fits()},
      {"ttft_s", estimate.ttft_s},
      {"generation_tps", estimate.generation_tps},
      {"total_s", estimate.job_s},
      {"prefill", time_as_json(estimate.prefill)},
      {"decode", time_as_json(estimate.decode)},
      {"ranks", ranks}};
}

const NodeSpeed& speed_in_company(const NodeModel& node) {
  return node.crowded_speed ? *node.crowded_speed : node.speed;
}

}  // namespace

std::string plan_as_text(const Choice& choice, const Hardware& hardware, const PlannedJob& job) {
  const std::string candidates = fmt::format("{} of {} tokens, and {} generated\n\n{}\n",
                                             job.batch == 1 ? "A prompt" : fmt::format("{} prompts", job.batch),
                                             job.prompt_tokens, job.generated_tokens, candidate_table(choice));
  if (!choice.fits()) return fmt::format("{}No plan: {}\n", candidates, choice.reason);
  return fmt::format("{}Best: {}\n{}\n\n{}", candidates, describe_layout(choice.best().placement.plan),
                     fmt::join(sentences_of(choice.reason), "\n"), rank_table(choice.best(), hardware));
}

Json plan_as_json(const Choice& choice, const Hardware& hardware, const PlannedJob& job) {
  Json candidates = Json::array();
  for (const Candidate& candidate : choice.candidates) candidates.push_back(candidate_as_json(candidate, hardware));
  return {{"prompt_tokens", job.prompt_tokens},
          {"generation_tokens", job.generated_tokens},
          {"batch_size", job.batch},
          {"chosen", choice.fits() ? candidates.front() : Json()},
          {"reason", choice.reason},
          {"candidates", candidates}};
}

std::string speeds_as_text(const Hardware& hardware) {
  std::vector<Row> nodes = {{"Reads, GB/s", "Products, TFLOP/s", "Runs", "Node"}};
  for (size_t index = 0; index < hardware.nodes.size(); ++index) {
    const NodeSpeed& speed = speed_in_company(hardware.nodes[index]);
    nodes.push_back({figure(speed.read_bytes_per_s / 1e9), figure(speed.matmul_flops_per_s / 1e12),
                     fmt::format("{:.0f}%", 100 * hardware.nodes[index].availability), hardware.label(index)});
  }
  std::vector<Row> links = {{"Link", "Small collective", "Rate", "Cables"}};
  for (const auto& [one, other, link] : hardware.pairs) {
    links.push_back({fmt::format("{} to {}", one, other), format_duration(link.collective_s),
                     format_link_rate(link.bytes_per_s()), std::to_string(link.cables)});
  }
  return align_columns(nodes) + '\n' + (hardware.pairs.empty() ? "" : align_columns(links) + '\n');
}

Json speeds_as_json(const Hardware& hardware) {
  Json nodes = Json::array(), links = Json::array();
  for (const NodeModel& node : hardware.nodes) {
    const NodeSpeed& speed = speed_in_company(node);
    nodes.push_back({{"name", node.name},
                     {"read_gbs", speed.read_bytes_per_s / 1e9},
                     {"read_gbs_alone", node.speed.read_bytes_per_s / 1e9},
                     {"matmul_tflops", speed.matmul_flops_per_s / 1e12},
                     {"operation_us", speed.operation_s * 1e6},
                     {"availability", node.availability},
                     {"wake_us", node.wake_s * 1e6}});
  }
  for (const auto& [one, other, link] : hardware.pairs) {
    links.push_back({{"nodes", Json::array({one, other})},
                     {"collective_us", link.collective_s * 1e6},
                     {"gbs", link.cable_bytes_per_s / 1e9},
                     {"cables", link.cables},
                     {"burst_bytes", link.burst_bytes}});
  }
  return {{"nodes", nodes}, {"links", links}};
}

}  // namespace yoke::cli
