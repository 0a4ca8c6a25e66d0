// Causal attention over the paged cache, which already holds the Step's keys and values.
#pragma once

#include "backends/cuda/kernels/common.h"

namespace yoke::cuda {

// See op::Attention.
struct Attention {
  View queries, out;
  CacheView cache;
  int heads, heads_per_kv, head_offset;
  int window;  // INT_MAX for none.
  float scale;
  // For attend_in_parts() alone: what is done to the output before it is written. The norm, of each head, comes first.
  View sigmoid_gate;
  bool has_norm;
  float norm_epsilon;
};

// The only size of head whose norm attend_in_parts() can take.
inline constexpr int kNormedHeadDim = 64;

// Whether the two tensor-core kernels serve such heads. They need narrow queries and a narrow cache.
constexpr bool suits_tensor_cores(size_t head_dim) { return head_dim % 8 == 0 && head_dim <= 256; }

// For long sequences: a block takes up to 128 queries through all of their keys.
void attend_in_tiles(const Queue& queue, const Attention& attention, SequenceList sequences);

// For short ones: the keys are split over all multiprocessors, and a second kernel joins the parts.
void attend_in_parts(const Queue& queue, const Attention& attention, SequenceList sequences, float* partials);
// The floats that `partials` needs for a Step of at most so many sequences and tokens.
size_t attention_partials(const Queue& queue, const Attention& attention, int sequences, int tokens);

// In FP32, for any heads and either kind of cache.
void attend_plainly(const Queue& queue, const Attention& attention, const TokenRow* tokens, int rows);

}  // namespace yoke::cuda
