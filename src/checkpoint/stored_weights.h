#pragma once

#include <filesystem>
#include <memory>

#include "checkpoint/config.h"
#include "checkpoint/weight_source.h"

namespace yoke {

// The weights in a checkpoint folder, read from its files slice by slice.
std::unique_ptr<WeightSource> open_stored_weights(const std::filesystem::path& folder, const Config& config);

}  // namespace yoke
