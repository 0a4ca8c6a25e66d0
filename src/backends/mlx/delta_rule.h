// Three ways to run, for each value head and each token of one sequence, all in FP32:
//
//   S = S * exp(log_decay)      S = S + beta * (v - S k) k^T      out = S q
#pragma once

#include "backends/mlx/arrays.h"
#include "program/program.h"

namespace yoke::mlx {

// Every key head serves equally many value heads.
struct DeltaShape {
  size_t key_heads, heads, key_dim, value_dim;

  size_t heads_per_key() const { return heads / key_heads; }
};

// Where a rank holds only some of a key head's value heads, each of its value heads counts as having a key head.
DeltaShape delta_shape(const Program& program, const op::DeltaRule& rule);

// Arrays may have any shape that puts their elements in the order given here.
struct DeltaInputs {
  size_t tokens;
  mx::array q, k;             // [tokens][key_heads][key_dim]
  mx::array v;                // [tokens][heads][value_dim]
  mx::array log_decay, beta;  // [tokens][heads]
  mx::array state;            // [heads][value_dim][key_dim]
};

struct DeltaOutputs {
  mx::array out;  // Like v.
  mx::array state;
};

// MLX has kernels for a few shapes. For others, its operation would loop over the tokens.
bool can_fuse(const DeltaShape& sizes, bool precise);
DeltaOutputs run_fused(const DeltaShape& sizes, const DeltaInputs& in);

DeltaOutputs run_one_token(const DeltaShape& sizes, const DeltaInputs& in);
// Matrix products within chunks of tokens, and a loop only over the chunks.
DeltaOutputs run_in_chunks(const DeltaShape& sizes, const DeltaInputs& in);

}  // namespace yoke::mlx
