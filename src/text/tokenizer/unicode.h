// Unicode as the `tokenizers` library sees it. Its parts follow different versions of the standard: 16 in patterns and
// for words, 17 for digits, 9 for normalisation and 8 for punctuation. Token ids depend on these, so each is matched
// here, starting from PCRE2's tables (16) and utf8proc's (17).
#pragma once

#include <string_view>

#include "text/tokenizer/regex.h"
#include "text/tokenizer/traced_text.h"

namespace yoke {

struct NormalForm {
  bool compatibility, composed;
};

TracedText to_normal_form(TracedView input, NormalForm form);

// In bytes.
size_t leading_white_space(std::string_view text);
size_t trailing_white_space(std::string_view text);

bool starts_with_word_character(std::string_view text);
bool ends_with_word_character(std::string_view text);

// Each matches one character.
Regex digit_regex();
Regex punctuation_regex();

}  // namespace yoke
