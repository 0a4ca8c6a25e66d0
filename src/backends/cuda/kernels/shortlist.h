// Narrows a row of logits to the few that can be sampled, so that the row stays on the device.
#pragma once

#include "backends/cuda/kernels/common.h"

namespace yoke::cuda {

// See Sampler::Narrowing.
struct ShortlistRequest {
  uint64_t key;
  float temperature;
  int count;
};

// Holds those tokens and perhaps a few more, in any order, unless `count` is past kMost. A NaN counts as the best.
struct Shortlist {
  static constexpr int kMost = 1023;
  struct Entry {
    float logit;
    int32_t token;
  };
  alignas(Entry) int count;
  Entry entries[kMost];
};

inline constexpr int kShortlistGroups = 1024;

// Column 0 of `logits` is `first_token`. `scratch` is [rows][kShortlistGroups]; `lists` may be in pinned memory.
void make_shortlists(const Queue& queue, View logits, int width, int first_token, int rows,
                     const ShortlistRequest* requests, uint32_t* scratch, Shortlist* lists);

}  // namespace yoke::cuda
