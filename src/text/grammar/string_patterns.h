// The patterns of strings in a schema. What cannot be enforced is a UsageError.
#pragma once

#include <optional>
#include <string>

namespace yoke {

// XGrammar writes out a repetition up to here. It counts a longer one quickly only if that is of one class.
inline constexpr size_t kLongestUnrolledRun = 128;

// A schema's pattern may match anywhere in a string. This gives one in XGrammar's dialect that must match all of it.
// With `avoids_tags`, its wildcards do not match <.
std::string whole_string_regex(const std::string& pattern, bool avoids_tags);

// About how many characters such a regex has once XGrammar has written out its repetitions.
size_t unrolled_length(std::string_view regex);

// If the regex is one class with a count, such as [a-z]{1,500}, takes off the upper bound and returns it.
std::optional<size_t> take_upper_bound(std::string& regex);

}  // namespace yoke
