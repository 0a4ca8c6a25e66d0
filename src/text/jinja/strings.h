// Python's string algorithms. Every byte of a result keeps the mark of the byte that it came from.
#pragma once

#include "text/jinja/value.h"

namespace yoke::jinja {

enum class Side { left, right, both };

// `characters` and `separator` are strings, or none for white space. A negative `limit` is no limit.
Text strip(Arena& arena, Text text, const Value& characters, Side side);
Items split(Arena& arena, Text text, const Value& separator, Integer limit, Side from);
Text replace(Arena& arena, Text text, Text old, Text replacement, Integer limit);
Items split_lines(Arena& arena, Text text, bool keep_ends);

// Fills up to `width` characters, on the given side.
Text pad(Arena& arena, Text text, Integer width, Text fill, Side side);

Text escape_html(Arena& arena, Text text);

// The byte offset of character `index`, which counts from the end if negative, or kNotFound if the text is too short.
// One past the last character is the size.
size_t character_offset(Arena& arena, Text text, Integer index);

}  // namespace yoke::jinja
