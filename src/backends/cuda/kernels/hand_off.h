// Passing rows to the host and back inside a graph, through flags in pinned memory.
#pragma once

#include "backends/cuda/kernels/common.h"

namespace yoke::cuda {

inline constexpr int kMostHandOffBlocks = 16;

// In pinned memory. Hand-offs are numbered from 1 in each Step, and the host zeroes this between Steps.
struct HandOffFlags {
  // Reads of one address over PCIe wait for each other, so each block has its own.
  struct Block {
    alignas(128) uint32_t arrived;   // The latest, once its values are on the host.
    alignas(128) uint32_t answered;  // The host's latest. The largest number releases them all.
    uint32_t timed_out;
  };
  Block blocks[kMostHandOffBlocks];
};

// The rows are FP32, and dense on the host. Either width may be 0.
struct HandOff {
  View in, out;
  int in_width, out_width, rows;
  float* values;  // Pinned.
  HandOffFlags* flags;
  uint32_t number;
  uint64_t patience_ns;
};

int hand_off_blocks(const HandOff& settings);
void hand_off(const Queue& queue, const HandOff& settings);

// Copies `width` columns of `in` to those of `out` from `first` on, and zeroes the rest of `out_width`.
void place_columns(const Queue& queue, View in, int width, View out, int first, int out_width, int rows);

}  // namespace yoke::cuda
