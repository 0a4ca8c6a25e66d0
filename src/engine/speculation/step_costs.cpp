#include "engine/speculation/step_costs.h"

#include <algorithm>
#include <cmath>

namespace yoke {
namespace {

constexpr double kMemoryOfSamples = 0.95, kMemoryOfSteps = 0.998;
// One pair of Steps may give any slope, after a pause or a first use. It is cut to these, and the mean to what is
// possible.
constexpr double kLeastSampledSlope = -0.3, kMostSampledSlope = 1.2, kLeastRowCost = 0.01;
constexpr double kMostDraftCost = 3;

}  // namespace

void StepCosts::FadingMean::add(double sample, double weight) {
  fade(kMemoryOfSamples);
  sum_ += sample * weight, weight_ += weight;
}

double StepCosts::row() const { return std::clamp(row_.value(), kLeastRowCost, 1.0); }

void StepCosts::record(size_t rows, double model_s, size_t draft_rounds, double drafter_s) {
  if (!std::isnormal(model_s) || model_s < 0 || !std::isfinite(drafter_s)) return;
  if (rows < was_seen_.size() && !was_seen_[rows]) {  // The first of its size may have recorded a graph.
    was_seen_.set(rows);
    return;
  }
  row_.fade(kMemoryOfSteps), draft_.fade(kMemoryOfSteps);
  if (last_rows_ != 0 && rows != last_rows_) {
    const auto fewer = static_cast<double>(std::min(rows, last_rows_) - 1);
    const auto more = static_cast<double>(std::max(rows, last_rows_) - 1);
    const double ratio = rows > last_rows_ ? model_s / last_s_ : last_s_ / model_s;
    // Solves ratio = (1 + slope * more) / (1 + slope * fewer).
    const double divisor = more - ratio * fewer;
    const double slope = divisor > 0 ? (ratio - 1) / divisor : kMostSampledSlope;
    row_.add(std::clamp(slope, kLeastSampledSlope, kMostSampledSlope), (more - fewer) / (1 + fewer));
  }
  last_rows_ = rows, last_s_ = model_s;
  if (draft_rounds == 0) return;
  const double round_s = drafter_s / static_cast<double>(draft_rounds);
  draft_.add(std::clamp(round_s / model_s * of_rows(rows), 0.0, kMostDraftCost), 1);
}

}  // namespace yoke
