// Operations on single rows, fused. A chain reads a row once and takes it through a fixed order of stages, each of
// which may be absent. See program/operations.h for their formulas.
#pragma once

#include "backends/cuda/kernels/common.h"

namespace yoke::cuda {

struct Chain {
  enum class Source : uint8_t {
    zeros,
    load,
    pick,     // The picked row of `in`.
    repeat,   // The `period` columns of `in`, over and over.
    combine,  // `in` is FP32 [period][width], weighted by `routes`.
  };
  struct Norm {
    bool is_used, gain_first;
    float epsilon, scale;
    const float* gain;
  };
  enum class Append : uint8_t { nothing, keys, values };

  int width;
  int span;  // The group of the norms and the head of the rotation, or 0 without them.
  Source source;
  int period;
  View in, routes;

  Norm first_norm;
  View after_norm;  // Gets the row as it is here, like after_mix.
  View mixed_with;
  const float *own_gain, *other_gain;
  View after_mix;
  Norm second_norm;
  View turns;         // From tabulate_rotation.
  int rotated_pairs;  // 0 for adjacent ones.
  float growth;
  int growth_period;  // 0 without ScaleByPosition.
  View gate;
  bool gate_is_silu, gate_is_one_value;
  float cap_scale, cap;  // A cap of 0 is none.

  View outs[2];
  Append append;
};

// Chains that do not read each other's results.
struct Chains {
  static constexpr int kMost = 3;
  int count;
  Chain chains[kMost];
  CacheView cache;
  const TokenRow* tokens;
};

constexpr int most_chain_span(int span) { return span % 4 == 0 ? 32768 : 8192; }
void run_chains(const Queue& queue, const Chains& all, int rows);
// The same, with less latency, for the usual chains in whole fours. Returns false, having done nothing, for others.
bool run_brief_chains(const Queue& queue, const Chains& all, int rows);

// A norm of each chosen expert's output, and their weighted sum. `in` is FP32 [chosen][width].
struct NormedCombination {
  View in, routes, outs[2];
  Chain::Norm norm;
  int width, chosen;
};

bool can_combine_normed(const Queue& queue, const NormedCombination& combination, int rows);
void combine_normed(const Queue& queue, const NormedCombination& combination, int rows);

struct RotationShape {
  const float* frequencies;
  int pairs, head_dim;
  float amplitude;
  bool adjacent;
};

// A row of `turns` is a factor for each column of a head, and then one for each column's partner.
void tabulate_rotation(const Queue& queue, const RotationShape& rotation, const TokenRow* tokens, int rows, View turns);

}  // namespace yoke::cuda
