// Heavy: include from source files only. Headers use json_fwd.h.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "base/json_fwd.h"

namespace yoke {

inline constexpr size_t kMaxJsonDepth = 128;

// These throw an Error that names `source` and the place of the fault. Nesting past kMaxJsonDepth is refused.
// Python's Infinity and NaN, which its json module writes into configs, are read as strings, so that they
// matter only to a reader that needs a number there.
Json parse_json(std::string_view text, std::string_view source);
SortedJson parse_sorted_json(std::string_view text, std::string_view source);

Json read_json_file(const std::filesystem::path& path);

// One line of JSON. Bytes that are not UTF-8 become U+FFFD.
std::string dump_json(const Json& value);

}  // namespace yoke
