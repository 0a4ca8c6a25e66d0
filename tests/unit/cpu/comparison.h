#pragma once

#include <vector>

#include "unit/cpu/script.h"
#include "unit/cpu/targets.h"

namespace yoke {

// Tests keep their values near one. An error counts in proportion to the value, or to one if that is smaller.
//
// What the order of FP32 sums may change. Every precise target is held to it.
inline constexpr double kTight = 1e-5;

using Results = std::vector<StepResult>;  // One for each Step.

Target oracle_target();
Results run_script(const Target& target, const Program& program, const WeightSource& weights, const Script& script,
                   Group& group);
Results run_script(const Target& target, const Program& program, const WeightSource& weights, const Script& script);

// Reports the first difference. A NaN matches only a NaN, and samples must be equal.
void expect_results(const Target& target, const Results& found, const Results& expected, double fast_tolerance);

// Runs the script on every target.
void expect_like_oracle(const Program& program, const WeightSource& weights, const Script& script,
                        double fast_tolerance);

}  // namespace yoke
