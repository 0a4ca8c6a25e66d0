#pragma once

#include <vector>

#include "cluster/calibration_probe.h"

namespace yoke::calibration {

// How large a rank's probes may be.
struct Scale {
  size_t threads = 1;
  bool is_gpu = false;
  uint64_t memory = 0;     // That the rank has to itself.
  size_t step_tokens = 0;  // The longest chunk that a plan would give it.
};

// Probes with the formats, the kinds of block and, as far as they stay small, the shapes of `model`. The scale changes
// their sizes but not their number.
std::vector<Probe> design_probes(const Program& model, const Scale& scale);

}  // namespace yoke::calibration
