// Operations on single rows, fused: a chain reads a row once, changes it step by step and stores it where asked.
#pragma once

#include "backends/cuda/kernels/common.h"

namespace yoke::cuda {

// One step of a chain. The comments name the fields that it reads; see program/operations.h for the formulas.
struct Link {
  enum class Kind : uint8_t {
    // A chain begins with one of these.
    zeros,
    load,     // view
    pick,     // view, at the picked row
    repeat,   // view, whose `size` columns fill the row over and over
    combine,  // view [size][width], weighted by the routes in `table`, whose rows are `table_pitch` apart

    norm,               // size, gain, a = epsilon, b = scale, flag = gain first
    gate,               // view, of `size` columns; flag = silu
    mix,                // view, gain for the row so far, table = gain for the view
    rope,               // size = head_dim, table [row][table_pitch pairs][cosine, sine], flag = adjacent
    scale_by_position,  // a = beta, size = period
    soft_cap,           // a = scale, b = cap
    store,              // view
    append,             // To the cache; flag = values rather than keys.
  };

  Kind kind;
  bool flag;
  int size, table_pitch;
  float a, b;
  View view;
  const float *gain, *table;
};

struct Chain {
  static constexpr int kMostLinks = 10;
  int width;
  int span;  // Columns depend on each other only within runs of this many.
  int count;
  Link links[kMostLinks];
};

// Chains that do not read each other's results.
struct Chains {
  static constexpr int kMost = 3;
  int count;
  Chain chains[kMost];
  CacheView cache;
  const TokenRow* tokens;
};

// The widest span that run_chains can hold.
int most_chain_span(const Queue& queue);
void run_chains(const Queue& queue, const Chains& chains, int rows);

// Writes the table of a rope Link.
void tabulate_rotation(const Queue& queue, const float* frequencies, int pairs, float amplitude, const TokenRow* tokens,
                       int rows, float* table);

}  // namespace yoke::cuda
