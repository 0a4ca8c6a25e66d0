// Who gets how many tokens of a Step.
#pragma once

#include <span>
#include <vector>

#include "engine/sequence.h"

namespace yoke {

struct BatchPolicy {
  StepLimits limits;
  size_t stages = 1;
  bool stops_at_branch_points = false;  // Recurrent state can be saved only where a chunk ends.
  // For a batch whose end is all that counts: nothing decodes until every prompt is read.
  bool prompts_first = false;
};

struct Turn {
  Sequence* sequence;
  size_t tokens;
  std::vector<TokenId> guesses;  // Beyond those.
  size_t wanted_drafts = 0;
};

// `running` is in the order of arrival, and `step` is the number of the Step to fill.
std::vector<Turn> choose_batch(std::span<Sequence* const> running, const BatchPolicy& policy, uint64_t step);

}  // namespace yoke
