// Both throw a UsageError for what cannot be enforced.
#pragma once

#include <string>

namespace yoke {

// A JSON-schema pattern whose matches are all of the named format.
std::string pattern_of_format(const std::string& format);

// A schema's pattern may match anywhere in a string. This gives one in XGrammar's dialect that must match all of it.
// With `avoids_tags`, its wildcards do not match <.
std::string whole_string_regex(const std::string& pattern, bool avoids_tags);

}  // namespace yoke
