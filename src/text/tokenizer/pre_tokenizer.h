#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "text/tokenizer/growth_limit.h"
#include "text/tokenizer/tokenizer_file.h"

namespace yoke {

// Cuts normalised text into the words within which tokens merge, spelled as the vocabulary spells them.
class PreTokenizer {
 public:
  struct Piece {
    std::string_view text;
    size_t opening_bytes;  // How many of its leading bytes stem from the first character of the whole input.
  };
  using Sink = std::function<void(Piece)>;
  using Step = std::function<void(Piece, const Sink&)>;

  PreTokenizer() = default;
  explicit PreTokenizer(const Setting& pre_tokenizer);
  // One word, in the byte alphabet.
  static PreTokenizer bytes();

  // A sink for text, which gives each word to `word_sink`. No word is empty. It must not outlive this object.
  // The limit is on all that passes any one step.
  Sink feeding(Sink word_sink, GrowthLimit limit) const;

 private:
  void add_steps(const Setting& step);

  std::vector<Step> steps_;
};

}  // namespace yoke
