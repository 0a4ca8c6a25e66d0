#include "program/share.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace yoke {

std::vector<size_t> apportion(size_t units, std::span<const double> proportions) {
  const size_t parts = proportions.size();
  const double total = std::accumulate(proportions.begin(), proportions.end(), 0.0);
  // Start a little under the exact shares, then give each remaining unit to whoever would finish soonest with it.
  const size_t least = units >= parts ? 1 : 0;
  const auto spare = static_cast<double>(units - least * parts);
  std::vector<size_t> counts;
  for (const double proportion : proportions) {
    counts.push_back(std::max(least, static_cast<size_t>(std::floor(spare * (proportion / total)))));
  }
  for (size_t given = std::accumulate(counts.begin(), counts.end(), size_t{0}); given < units; ++given) {
    const auto time_with_one_more = [&](size_t i) { return static_cast<double>(counts[i] + 1) / proportions[i]; };
    size_t best = 0;
    for (size_t i = 1; i < parts; ++i) best = time_with_one_more(i) < time_with_one_more(best) ? i : best;
    ++counts[best];
  }
  std::vector<size_t> boundaries(parts + 1);
  std::partial_sum(counts.begin(), counts.end(), boundaries.begin() + 1);
  return boundaries;
}

std::vector<size_t> Share::boundaries(size_t count, size_t unit) const {
  std::vector<size_t> result = apportion(divide_up(count, unit), proportions);
  for (size_t& boundary : result) boundary = std::min(boundary * unit, count);
  return result;
}

Range Share::split(size_t count, size_t unit) const {
  const std::vector<size_t> all = boundaries(count, unit);
  return {all[member()], all[member() + 1]};
}

}  // namespace yoke
