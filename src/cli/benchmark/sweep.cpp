#include "cli/benchmark/sweep.h"

#include <algorithm>
#include <optional>

#include "cli/flags.h"

namespace yoke::cli::benchmark {
namespace {

constexpr size_t kMostRuns = 1000;

// The choices of one flag.
using Axis = std::vector<SweptRun>;

// Removes a flag in all of its spellings, and gives its last value.
std::optional<std::string> take_value(Arguments& arguments, std::string_view name, std::string_view short_name = "") {
  std::optional<std::string> value;
  Arguments rest;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    const bool is_short = !short_name.empty() && word.starts_with(short_name);
    if ((word == name || (is_short && word == short_name)) && i + 1 < arguments.size()) {
      value = arguments[++i];
    } else if (word.starts_with(std::string(name) + '=')) {
      value = word.substr(name.size() + 1);
    } else if (is_short && word != short_name) {
      value = word.substr(short_name.size());
    } else {
      rest.push_back(word);
    }
  }
  arguments = std::move(rest);
  return value;
}

// A flag with a short name is a size, which a Result holds apart from its settings.
Axis take_axis(Arguments& arguments, const std::string& name, std::string_view short_name = "") {
  const std::string flag = "--" + name;
  const std::optional<std::string> list = take_value(arguments, flag, short_name);
  if (!list) return {};
  if (list->find(',') == std::string::npos) return {{{flag, *list}}};
  Axis axis;
  for (const std::string& value : split(*list, ',')) {
    if (value.empty() || value.starts_with('0') || list->ends_with(',')) {
      fail<UsageError>("{}: found '{}'; expected one value, or several between commas with no thousands marked", flag,
                       *list);
    }
    axis.push_back({{flag, value}});
    if (short_name.empty()) axis.back().settings = {{name, value}};
  }
  return axis;
}

Axis take_layouts(Arguments& arguments) {
  Axis axis;
  for (const std::string layout : {"tensor", "pipeline"}) {
    if (std::erase(arguments, "--" + layout) != 0) axis.push_back({{"--" + layout}, {{"layout", layout}}});
  }
  for (const SweptRun& choice : take_axis(arguments, "stages")) {
    axis.push_back({choice.arguments, {{"stages", choice.arguments.back()}}});
  }
  if (axis.size() == 1) axis.front().settings.clear();
  return axis;
}

std::vector<SweptRun> cross(const std::vector<SweptRun>& runs, const Axis& axis) {
  if (runs.size() * axis.size() > kMostRuns) {
    fail<UsageError>("the lists make more than {} runs; shorten them", kMostRuns);
  }
  std::vector<SweptRun> crossed;
  for (const SweptRun& run : runs) {
    for (const SweptRun& choice : axis) {
      SweptRun& next = crossed.emplace_back(run);
      // In front, so that a last flag that lacks its value does not take one of these.
      next.arguments.insert(next.arguments.begin(), choice.arguments.begin(), choice.arguments.end());
      next.settings.insert(next.settings.end(), choice.settings.begin(), choice.settings.end());
    }
  }
  return crossed;
}

}  // namespace

std::vector<SweptRun> expand_sweep(const Arguments& arguments) {
  Arguments rest = arguments;
  // The later ones change sooner, so the runs that are worth comparing are neighbours, also in time.
  std::vector<Axis> axes = {take_axis(rest, "prompt-tokens", "-p"),
                            take_axis(rest, "generation-tokens", "-g"),
                            take_axis(rest, "batch-size", "-b"),
                            take_axis(rest, "nodes"),
                            take_axis(rest, "first"),
                            take_layouts(rest)};
  for (const char* name : {"quantize", "experts", "prefill-step-size", "transport", "threads"}) {
    axes.push_back(take_axis(rest, name));
  }
  std::vector<SweptRun> runs = {{rest}};
  for (const Axis& axis : axes) {
    if (!axis.empty()) runs = cross(runs, axis);
  }
  return runs;
}

std::string value_of(Arguments arguments, std::string_view flag, const std::string& otherwise) {
  return take_value(arguments, flag).value_or(otherwise);
}

}  // namespace yoke::cli::benchmark
