#pragma once

#include <string>
#include <string_view>

#include "text/tokenizer/tokenizer_file.h"

namespace yoke {

// SentencePiece's convention: a visible character stands for each space, and one more may precede the text.
struct Metaspace {
  enum class Prepend { always, first, never };  // First: only at the start of the input, not after each added token.

  explicit Metaspace(const Setting& metaspace);

  std::string replacement;
  Prepend prepend = Prepend::always;
};

// `from` must not be empty.
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

}  // namespace yoke
