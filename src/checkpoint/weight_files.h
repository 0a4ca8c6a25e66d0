#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "checkpoint/model_source.h"

namespace yoke {

// Each file's size and time of modification, by its path. Reading the weights to hash them would double the time to
// start.
using WeightFiles = std::map<std::string, std::pair<uint64_t, int64_t>>;

// Leaves out what cannot be read, and is empty for random weights.
WeightFiles describe_weight_files(const ModelSource& source);

}  // namespace yoke
