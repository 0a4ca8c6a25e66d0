#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/tokenizer_file.h"

namespace yoke {

// How spellings become text again. Its steps must come in an order that can be streamed: replacements within each
// token, then the reading of bytes, then stripping from the start of the whole text.
struct TokenDecoder {
  struct Replacement {
    std::string from, to;
    std::string to_in_first_token;
  };
  enum class Bytes {
    none,
    alphabet,  // Every token spells bytes, in the byte alphabet.
    fallback,  // Tokens like <0xE2> are bytes.
  };

  TokenDecoder() = default;
  explicit TokenDecoder(const Setting& decoder);

  std::string replace(std::string_view spelling, bool is_first_token) const;

  std::vector<Replacement> replacements;
  Bytes bytes = Bytes::none;
  std::string stripped_character;
  size_t stripped_count = 0;  // At most this many go from the start of the text.
};

}  // namespace yoke
