#pragma once

#include <string>
#include <vector>

#include "checkpoint/model_source.h"

namespace yoke {

// A tiny model with random weights. Its heads are as wide as real ones, so that a device picks the same kernels.
struct Specimen {
  std::string family, format;
  ModelSource source;
};

// Each family in BF16, and then one with both dense and expert layers in every other format.
std::vector<Specimen> make_specimens();

}  // namespace yoke
