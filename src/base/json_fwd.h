#pragma once

#include <nlohmann/json_fwd.hpp>

namespace yoke {

// Keeps keys in their written order, which chat templates print. Finding a key takes linear time, so large maps
// (a vocabulary, a safetensors header) use SortedJson.
using Json = nlohmann::ordered_json;
using SortedJson = nlohmann::json;

}  // namespace yoke
