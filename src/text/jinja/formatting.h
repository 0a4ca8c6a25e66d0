// Python's two ways to fill in a string, with their common conversions. The others are refused.
#pragma once

#include "text/jinja/call.h"

namespace yoke::jinja {

// `pattern % arguments`.
Value format_with_percent(Arena& arena, const Value& pattern, const Value& arguments);

// `pattern.format(...)`.
Value format_with_braces(const Call& call);

}  // namespace yoke::jinja
