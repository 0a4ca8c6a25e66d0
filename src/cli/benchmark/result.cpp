#include "cli/benchmark/result.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace yoke::cli::benchmark {
namespace {

std::string counted(std::string_view count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == "1" ? "" : "s");
}

// What was asked for, which may not be all that was used.
std::string describe_setting(const std::string& name, const std::string& value) {
  if (name == "nodes" || name == "first") return counted(value, "node");
  if (name == "stages") return counted(value, "stage");
  if (name == "threads") return counted(value, "thread");
  if (name == "prefill-step-size") return "chunks of " + value;
  return name == "experts" ? value + " experts" : value;
}

}  // namespace

std::optional<double> NodeResult::bandwidth_share() const {
  if (!read_bytes_per_s || !bandwidth_bytes_per_s) return std::nullopt;
  return *read_bytes_per_s / *bandwidth_bytes_per_s;
}

Spread Result::spread(double Timing::* figure) const {
  std::vector<double> values(trials.size());
  std::ranges::transform(trials, values.begin(), figure);
  std::ranges::sort(values);
  const size_t count = values.size();
  Spread found{.mean = std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(count),
               .min = values.front(),
               .median = (values[(count - 1) / 2] + values[count / 2]) / 2,
               .max = values.back()};
  double squares = 0;
  for (const double value : values) squares += (value - found.mean) * (value - found.mean);
  if (count > 1) found.stdev = std::sqrt(squares / static_cast<double>(count - 1));
  return found;
}

uint64_t Result::peak_memory_bytes() const {
  return std::ranges::max_element(nodes, {}, &NodeResult::peak_memory_bytes)->peak_memory_bytes;
}

std::string Result::layout() const {
  if (nodes.size() == 1) return "single";
  if (stages == 1) return "tensor";
  return stages == nodes.size() ? "pipeline" : "mixed";
}

std::optional<double> Result::joules_per_token(const Energy& used, size_t phase) const {
  const std::optional<double>& joules = used.phase_joules[phase];
  if (!joules) return std::nullopt;
  return *joules / static_cast<double>(sizes.tokens_in(phase));
}

std::optional<double> Result::cost_per_million_tokens(const Energy& used, size_t phase) const {
  constexpr double kJoulesPerKwh = 3.6e6;
  const std::optional<double> joules = joules_per_token(used, phase);
  if (!joules || !price_per_kwh) return std::nullopt;
  return *joules * 1e6 / kJoulesPerKwh * *price_per_kwh;
}

std::string Result::setup_label() const {
  std::vector<std::string> parts;
  if (share_of > 1) {
    parts.push_back(fmt::format("1 share of {}", share_of));
  } else if (error.empty()) {
    parts.push_back(counted(std::to_string(nodes.size()), "node"));
    if (nodes.size() > 1) parts.push_back(layout() == "mixed" ? fmt::format("{} stages", stages) : layout());
  }
  for (const auto& [name, value] : settings) {
    const bool is_told = name == "nodes" || name == "first" || name == "layout" || name == "stages";
    if (!is_told || !error.empty()) parts.push_back(describe_setting(name, value));
    if (name == "first" && error.empty() && value != std::to_string(nodes.size())) parts.push_back(value + " offered");
  }
  return parts.empty() ? "not run" : fmt::to_string(fmt::join(parts, ", "));
}

std::string Result::sizes_label() const {
  return fmt::format("{} + {} tokens{}", sizes.prompt, sizes.generated,
                     sizes.batch == 1 ? "" : fmt::format(", batch {}", sizes.batch));
}

}  // namespace yoke::cli::benchmark
