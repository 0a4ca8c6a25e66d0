#pragma once

#include <string>

namespace yoke {

// A JSON-schema pattern whose matches are all of the named format. An unknown one is a UsageError.
std::string pattern_of_format(const std::string& format);

}  // namespace yoke
