// The choice of nodes, stages, shares, expert placement and chunk size.
//
//   ModelWork work(*model, *weights, layers, precise);
//   const Choice choice = choose_plan(work, hardware, job, wishes);
//   if (!choice.fits()) fail("{}", choice.reason);
//   run(choice.best().placement);
#pragma once

#include <string>
#include <vector>

#include "plan/estimate.h"

namespace yoke {

// What the user named. The search chooses the rest. Naming stages or shares makes it use every node.
struct Wishes {
  static constexpr size_t kStageForEachNode = SIZE_MAX;

  size_t stages = 0;           // 0 to have them chosen.
  std::vector<double> shares;  // For each node: of width within a stage, of bytes between stages.
  ExpertPlacement experts = ExpertPlacement::automatic;
  size_t step_tokens = 0;          // 0 to have the chunk chosen,
  size_t most_step_tokens = 8192;  // from this and its halves.
};

struct Candidate {
  Placement placement;
  Estimate estimate;
};

struct Choice {
  // One for each set of nodes, count of stages and placement of experts, with the shares and the chunk that suit it.
  // The first is the one chosen or, if none fits, the one that comes nearest. The rest follow by speed.
  std::vector<Candidate> candidates;
  // Why the first wins and why nodes are left out; or the refusal, with the node, the need and the remedy.
  std::string reason;

  const Candidate& best() const { return candidates.front(); }
  bool fits() const { return best().estimate.fits(); }
};

// Throws UsageError for wishes that cannot be met on this hardware.
Choice choose_plan(ModelWork& model, const Hardware& hardware, const PlannedJob& job, const Wishes& wishes = {});

// Those of a Choice::reason, to print one to a line.
std::vector<std::string> sentences_of(const std::string& reason);

// Such as "one node", "tensor on 4 nodes, whole experts" or "2 stages on 4 nodes".
std::string describe_layout(const Plan& plan);

}  // namespace yoke
