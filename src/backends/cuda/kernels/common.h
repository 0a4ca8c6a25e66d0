// What every kernel's arguments are made of. All pointers are the device's, unless said otherwise.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace yoke::cuda {

// Where kernels are launched. A kernel may begin while the one before it runs, and waits for it before it touches
// anything but weights, the Step's description and what earlier Steps left.
struct Queue {
  cudaStream_t stream;
  int multiprocessors;
  int shared_bytes;  // The most for one block.
  bool overlaps;     // Whether the device has dependent launches and clusters.
};

// For one block, on the least of the devices that we run on.
inline constexpr int kLeastSharedBytes = 99 * 1024;

// Whether the code that the current device runs was compiled with dependent launches and clusters.
bool was_compiled_to_overlap();

// Rows of activations, each aligned to 16 bytes.
struct View {
  void* data = nullptr;
  int pitch = 0;        // In elements.
  bool narrow = false;  // BF16 rather than FP32.
};

struct TokenRow {
  int token, position, sequence;
  int picked;  // In entry i: the token row of output row i.
};

struct SequenceRows {
  int sequence, position, first_row, tokens;
  int first_chunk;  // Among the chunks of kDeltaChunk tokens of the Step's long sequences.
  int guesses;      // The last of the tokens, before which recurrent state ends. Only in a short sequence.
};

struct SequenceList {
  const SequenceRows* entries;
  int count, most_tokens;
};

// A sequence with more new tokens than this goes to the kernels that are made for prefill.
inline constexpr int kShortTokens = 32;
inline constexpr int kDeltaChunk = 16;
inline constexpr int kPageKeys = 64;

// One attention layer's part of every page: [keys, values][KV head][kPageKeys][head_dim].
struct CacheView {
  std::byte* data;
  size_t page_bytes;
  const uint32_t* tables;  // [sequence][entries]
  int entries, kv_heads, head_dim;
  bool narrow;
};

// One layer's recurrent state, for each sequence.
struct StateView {
  float* data;
  size_t pitch;
};

// Throws an Error that says what was being done.
void check(cudaError_t status, const char* action);

}  // namespace yoke::cuda
