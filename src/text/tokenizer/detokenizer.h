#pragma once

#include <string>
#include <string_view>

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

  // The text that `token` completes. The bytes of an unfinished character are held back. So is a run of
  // byte-fallback tokens such as <0x0A>, until it ends: one stray byte turns the whole run into U+FFFD.
  std::string push(TokenId token);
  // What is still held back. An unfinished character appears as U+FFFD.
  std::string finish();

 private:
  std::string push_bytes(std::string_view bytes);
  std::string push_fallback_byte(char byte);
  std::string release();
  std::string strip_start(std::string text);

  Tokenizer tokenizer_;
  bool awaits_first_token_;
  size_t strippable_;  // How many more characters the decoder may drop from the start.
  std::string held_;
  size_t whole_bytes_ = 0;      // How much of a held run is whole characters.
  bool run_is_broken_ = false;  // The current run of byte-fallback tokens is not UTF-8.
};

}  // namespace yoke
