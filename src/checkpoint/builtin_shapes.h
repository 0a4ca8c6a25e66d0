#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace yoke {

// The config of a well-known model, for running its shape with random weights and no download.
std::optional<std::string> builtin_shape_config(std::string_view name);

}  // namespace yoke
