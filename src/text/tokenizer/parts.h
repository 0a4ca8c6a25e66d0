#pragma once

#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/bpe_model.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/post_processor.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/tokenizer.h"

namespace yoke {

struct Tokenizer::Parts {
  Parts(BpeTables tables, BpeOptions options);

  void add(const AddedToken& token);
  std::vector<TokenId> encode(TracedView input) const;
  // Empty for an id that is not in use.
  std::string_view spelling(TokenId id) const;

  // In the order in which text meets them.
  AddedTokenFinder raw_tokens;
  Normalizer normalizer;
  AddedTokenFinder normalized_tokens;
  PreTokenizer pre_tokenizer;
  BpeModel model;
  PostProcessor post_processor;
  TokenDecoder decoder;

  std::map<std::string, TokenId, std::less<>> added_ids;
  std::unordered_map<TokenId, std::string> added_spellings;
  std::vector<bool> is_special;  // For every id.
};

}  // namespace yoke
