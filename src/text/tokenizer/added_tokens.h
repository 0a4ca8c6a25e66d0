// Tokens that are found by their spelling, before the text is split into words.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/tokenizer_file.h"
#include "text/tokenizer/traced_text.h"
#include "text/tokenizer/vocabulary.h"

namespace yoke {

struct AddedToken {
  TokenId id;
  std::string content;
  bool special;         // Stays text where a user typed it. Others, such as <think>, are tokens wherever they stand.
  bool normalized;      // Sought in the normalised text, and not in the raw one.
  bool single_word;     // Not next to a word character.
  bool lstrip, rstrip;  // Swallows the white space on that side.

  std::string spelling;  // What is sought, and what is decoded: the content, normalised if need be.
  size_t prefix_bytes;   // How much of the spelling the normaliser put before the content.
};

// Throws if an id contradicts the vocabulary or the order of the list.
std::vector<AddedToken> read_added_tokens(const Setting& list, const Vocabulary& vocabulary,
                                          const Normalizer& normalizer);

class AddedTokenFinder {
 public:
  void add(const AddedToken& token);

  // Takes the leftmost, longest spellings. Appends their ids to `output`, and in between calls `on_text` with the rest
  // of the input, in pieces that are not empty.
  void split(TracedView input, std::vector<TokenId>& output, const std::function<void(TracedView)>& on_text) const;

 private:
  struct Match {
    const AddedToken* token = nullptr;
    bool stays_text = false;
  };

  Match longest_match(TracedView input, size_t begin) const;

  // A trie of the spellings. Node 0 is the root.
  std::array<bool, 256> first_bytes_{};
  std::unordered_map<uint64_t, uint32_t> children_;                   // node << 8 | byte
  std::vector<std::optional<uint32_t>> token_of_node_{std::nullopt};  // Indices of tokens_.
  std::vector<AddedToken> tokens_;
};

}  // namespace yoke
