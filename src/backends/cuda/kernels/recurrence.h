// The operations that keep a state for each sequence. One that begins at position 0 ignores its state.
// An `out` without data is not written.
#pragma once

#include "backends/cuda/kernels/common.h"

namespace yoke::cuda {

// Where the inputs of guesses are copied, if anywhere: FP32 rows, `rows` for each sequence.
struct GuessLog {
  View view;
  int rows;
};

// See op::Convolution. The state is [length - 1][width], oldest first.
struct Convolution {
  View in, out;
  const float* taps;
  StateView state;
  int width, length;
  GuessLog log;
};

void convolve(const Queue& queue, const Convolution& convolution, SequenceList sequences);

// See op::DeltaRule. `qkv` is FP32, and the state is [head][value_dim][key_dim].
struct DeltaRule {
  View qkv, a, b, out;
  const float *log_rate, *a_bias;
  StateView state;
  int heads, key_heads, heads_per_key, head_offset, key_dim, value_dim;
  GuessLog qkv_log, a_log, b_log;  // The queries are left out.
};

// Token by token, in FP32.
void recur(const Queue& queue, const DeltaRule& rule, SequenceList sequences);

// kDeltaChunk tokens at a time on tensor cores, with each operand in two BF16 parts, which hold 16 bits between them.
bool can_chunk(const DeltaRule& rule);
size_t chunk_scratch_bytes(const DeltaRule& rule, int chunks);
// `chunks` counts those of all the sequences.
void recur_in_chunks(const Queue& queue, const DeltaRule& rule, SequenceList sequences, int chunks, std::byte* scratch);

}  // namespace yoke::cuda
