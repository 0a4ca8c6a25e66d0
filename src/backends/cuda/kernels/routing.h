// Choosing experts, and sorting tokens by their choices.
#pragma once

#include "backends/cuda/kernels/products.h"

namespace yoke::cuda {

inline constexpr int kMostExperts = 16384;

// See op::Route.
struct Route {
  View logits, out;
  int experts, chosen;
  bool softmax, normalise;
  float logit_scale, weight_scale;
  const float* selection_bias;
};

void route(const Queue& queue, const Route& settings, int tokens);

// Enough for any routes of so many tokens.
int most_expert_tiles(const Routing& routing, int tokens);
void sort_pairs(const Queue& queue, const Routing& routing, int tokens, SortedPairs sorted);

// Writes zeros for the pairs of a second product whose experts are elsewhere.
void zero_absent_pairs(const Queue& queue, const Product& product);

}  // namespace yoke::cuda
