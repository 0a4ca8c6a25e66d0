#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "base/range.h"

namespace yoke {

// Where a byte came from, as bits. A normaliser passes them on to the bytes that it writes.
inline constexpr char kFromLiteral = 1;         // A range in which special-token spellings stay text.
inline constexpr char kFromFirstCharacter = 2;  // The first character of the whole input.

struct TracedView {
  std::string_view text, origins;  // Equally long.

  TracedView slice(Range range) const {
    return {text.substr(range.begin, range.size()), origins.substr(range.begin, range.size())};
  }
  size_t count(char origin) const {
    return std::ranges::count_if(origins, [origin](char bits) { return (bits & origin) != 0; });
  }
};

struct TracedText {
  std::string text, origins;

  TracedView view() const { return {text, origins}; }
  void append(TracedView other) {
    text += other.text;
    origins += other.origins;
  }
  void append(std::string_view bytes, char origin) {
    text += bytes;
    origins.append(bytes.size(), origin);
  }
};

}  // namespace yoke
