// Python's classes of characters and its changes of case.
#pragma once

#include "text/jinja/text.h"

namespace yoke::jinja {

bool is_space(char32_t c);
bool is_line_break(char32_t c);
bool is_printable(char32_t c);
bool is_letter(char32_t c);
bool is_digit(char32_t c);
bool is_alphanumeric(char32_t c);

// True if the text has letters with a case, and all of them have this one.
bool is_lower(Arena& arena, Text text);
bool is_upper(Arena& arena, Text text);

Text to_lower(Arena& arena, Text text);
Text to_upper(Arena& arena, Text text);
Text to_title(Arena& arena, Text text);
Text capitalize(Arena& arena, Text text);

}  // namespace yoke::jinja
