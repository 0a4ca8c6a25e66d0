#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "program/cost.h"

namespace yoke {

// The work that the ranks must have room for.
struct Workload {
  size_t sequences = 1;
  size_t step_tokens = 0;   // The prefill chunk; 0 to have one chosen.
  bool all_logits = false;  // Whether every token may need an output, as in scoring.
  size_t snapshots = 0;     // Saved copies of a sequence's recurrent state and window; fewer if memory is short.
  size_t max_context = 0;   // Tokens in one sequence; 0 for as many as the model has.
  // Whether sequences draw on common pools of pages, so that one may use the whole context even when all of them
  // could not. Otherwise each has room for the whole context.
  bool shares_pages = false;
  size_t preferred_step_tokens = 512;  // The chunk at which the devices are near their full speed.
  size_t guesses = 0;                  // That one sequence may have checked at once.
  bool is_watched = false;             // Whether someone may look at the nodes' power meanwhile.
};

inline constexpr size_t kScoringStepTokens = 128;  // The usual chunk with all logits, whose rows are large.

// The memory that a rank draws on.
struct MemoryBudget {
  uint64_t bytes = 0;
  // Whether it is a machine's, which the ranks with the same `pool` share, rather than set aside for this rank.
  bool is_shared = false;
  std::string pool;
  std::string host;  // For errors. Empty for this machine.
  // Whether it is a device's, where the whole cache is allocated at once and the activations need room beside it.
  bool is_on_device = false;
  uint64_t activations = 0;  // Bytes that this rank takes from it besides its weights and cache.

  bool shares_pool_with(const MemoryBudget& other) const { return is_shared && other.is_shared && pool == other.pool; }
};

// What the back ends reserve so that each sequence has room for `context` tokens. `window` is the widest, or 0.
StepLimits limits_for_context(size_t context, size_t chunk, size_t window, size_t sequences);

// The longest context, up to `context`, whose cache fits beside each rank's weights. Throws, naming the node, if not
// even a page does. A cache that is in common pools or on a device leaves a tenth of a shared budget free, or half of
// what the weights leave if that is less.
StepLimits fit_limits(std::span<const ProgramCost> ranks, size_t context, size_t stages, const Workload& workload,
                      std::span<const MemoryBudget> budgets);
// With the same budget for every rank.
StepLimits fit_limits(std::span<const ProgramCost> ranks, size_t context, size_t stages, const Workload& workload,
                      const MemoryBudget& budget);

}  // namespace yoke
