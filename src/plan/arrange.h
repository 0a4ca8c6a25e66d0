// Given the nodes, the count of stages and the placement of experts: the shares, the layers of each stage and the
// chunk.
#pragma once

#include "plan/search.h"

namespace yoke {

// Estimates that differ by less than this are a tie, which the plainer plan wins.
inline constexpr double kTie = 1.02;

struct Problem {
  ModelWork& model;
  const Hardware& hardware;
  const PlannedJob& job;
  const Wishes& wishes;
  std::vector<double> speeds;  // For each node, in jobs per second if it had memory enough.
};

// The fastest that fits or, if none does, the one that comes nearest.
Candidate arrange(const Problem& problem, const std::vector<size_t>& nodes, size_t stages, ExpertPlacement experts);

}  // namespace yoke
