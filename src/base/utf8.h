#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace yoke {

struct Utf8Character {
  enum class State { valid, invalid, incomplete };  // Incomplete: a valid beginning, cut short by the end of the text.
  State state;
  char32_t code_point;  // U+FFFD unless valid.
  size_t bytes;         // At least 1. For a fault, the longest prefix that could have begun a character.
};

// The first character of `text`, which must not be empty.
Utf8Character decode_utf8(std::string_view text);

void append_utf8(std::string& text, char32_t code_point);

// The offset of the first byte that is not part of a whole character, or npos.
size_t find_invalid_utf8(std::string_view text);

// Throws an Error that names `source` and the offset, unless `text` is UTF-8.
void require_utf8(std::string_view text, std::string_view source);

}  // namespace yoke
