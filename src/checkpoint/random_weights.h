#pragma once

#include <filesystem>
#include <memory>

#include "checkpoint/config.h"
#include "checkpoint/weight_source.h"

namespace yoke {

// Generates any weight that is asked for, in the format that `config` gives it. A value depends only on the weight's
// name and its place, so every split sees the same model. `folder` is the config's, if it has one.
std::unique_ptr<WeightSource> make_random_weights(const Config& config, const std::filesystem::path& folder = {});

}  // namespace yoke
