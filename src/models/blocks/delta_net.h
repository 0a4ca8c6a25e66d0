#pragma once

#include <string>

#include "checkpoint/config.h"
#include "program/builder.h"

namespace yoke {

struct DeltaNetSettings {
  size_t key_heads, value_heads, key_dim, value_dim;
  size_t convolution_length;
  float norm_epsilon;
  bool taps_are_transposed = false;  // conv1d.weight is [channels, length, 1] and not [channels, 1, length].

  static DeltaNetSettings read(const Config& config, float norm_epsilon);
};

// The gated delta net, split over the team by heads.
Value delta_net(ProgramBuilder& builder, const std::string& module, Value in, const DeltaNetSettings& settings);

}  // namespace yoke
