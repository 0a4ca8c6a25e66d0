#pragma once

#include <cstdint>
#include <span>

#include "program/cost.h"

namespace yoke {

// The work that the ranks must have room for.
struct Workload {
  size_t sequences = 1;
  size_t step_tokens = 0;   // The prefill chunk; 0 to have one chosen.
  bool all_logits = false;  // Whether every token may need an output, as in scoring.
};

struct MemoryBudget {
  uint64_t bytes;
  bool is_shared;  // By all ranks, rather than each one's own.
};

// The longest context, up to `context`, whose cache fits beside each rank's weights. Throws, naming the node, if not
// even a page does.
StepLimits fit_limits(std::span<const ProgramCost> ranks, size_t context, size_t stages, const Workload& workload,
                      MemoryBudget budget);

}  // namespace yoke
