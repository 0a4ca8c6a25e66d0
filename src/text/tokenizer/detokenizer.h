#pragma once

#include <string>

#include "text/tokenizer/tokenizer.h"

namespace yoke {

// Turns a stream of tokens into whole UTF-8 characters. Special tokens appear as their spellings, and ids that the
// tokenizer lacks as nothing.
class Detokenizer {
 public:
  enum class Start {
    new_text,      // The tokenizer may drop the space that it puts before the first word.
    continuation,  // The tokens continue a prompt, so a leading space is real.
  };
  explicit Detokenizer(Tokenizer tokenizer, Start start = Start::new_text);

  // The text that `token` completes. The bytes of an unfinished character are held back.
  std::string push(TokenId token);
  // What is still held back, as U+FFFD.
  std::string finish();

 private:
  Tokenizer tokenizer_;
};

}  // namespace yoke
