#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/merges.h"
#include "text/tokenizer/tokenizer_file.h"
#include "text/tokenizer/vocabulary.h"

namespace yoke {

struct BpeOptions {
  // Throws unless `model` is a kind of BPE that is implemented.
  static BpeOptions from_setting(const Setting& model);

  // A character that the vocabulary lacks becomes tokens like <0xE2>, or else the unknown token, or else nothing.
  bool byte_fallback = false;
  std::optional<std::string> unk_token;
  bool fuse_unk = false;
  bool ignore_merges = false;  // A word that is in the vocabulary is that token, whatever the merges would make.
};

// Turns one word into tokens.
class BpeModel {
 public:
  struct Scratch {
    std::vector<TokenId> characters;
    Merges::Scratch merges;
  };

  BpeModel(BpeTables tables, BpeOptions options);

  const Vocabulary& vocabulary() const { return vocabulary_; }
  // Appends to `output`. Joins no characters into a token of `forbidden`, which is indexed by id and may be empty.
  void encode(std::string_view word, const std::vector<bool>& forbidden, Scratch& scratch,
              std::vector<TokenId>& output) const;

 private:
  void look_up_characters(std::string_view word, std::vector<TokenId>& tokens) const;
  bool append_byte_tokens(std::string_view character, std::vector<TokenId>& tokens) const;
  TokenId unknown_token() const;

  BpeOptions options_;
  Vocabulary vocabulary_;
  Merges merges_;
  std::array<std::optional<TokenId>, 0x200> low_characters_;  // By code point. Covers the byte alphabet.
  std::array<std::optional<TokenId>, 256> byte_tokens_;
};

}  // namespace yoke
