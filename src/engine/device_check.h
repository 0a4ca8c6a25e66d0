// Compares what a model gives on some device and split with what it gives on one CPU rank under --precise.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cluster/deployment.h"

namespace yoke {

// A token's error is the size of its logits' difference from the CPU's, over the size of those logits. Of a precise
// run's, the worst counts. Of a fast run's it is the median, since rounding may send any one token to another expert.
inline constexpr double kPreciseTolerance = 1e-4, kFastTolerance = 0.05;

struct DeviceCheck {
  double prefill_error = 0, decode_error = 0;  // Infinite for a NaN.
  double tolerance = 0;
  std::string device;   // As its first rank describes itself.
  std::string problem;  // Why it did not run to its end, if it did not.

  bool has_passed() const { return problem.empty() && prefill_error < tolerance && decode_error < tolerance; }
};

// One for each of `runs`. They take turns and the CPU comes last, so the weights are in memory only once. Throws if the
// CPU cannot run the model.
std::vector<DeviceCheck> check_against_cpu(const ModelSource& source, std::span<const ClusterOptions> runs);

}  // namespace yoke
