// Constrained decoding: which tokens may come next, so that a reply keeps what its request was promised.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/token.h"
#include "text/reply/reply_rules.h"
#include "text/tokenizer/tokenizer.h"

namespace yoke {

// Follows one reply from its first token. For one thread at a time; it may outlive its compiler.
class GrammarMatcher {
 public:
  GrammarMatcher(GrammarMatcher&&) noexcept;
  GrammarMatcher& operator=(GrammarMatcher&&) noexcept;
  ~GrammarMatcher();

  // The model's vocabulary size, divided by 32 and rounded up.
  size_t mask_words() const;
  // Sets bit id % 32 of word id / 32 for each token that may come next, and clears the rest. Stop tokens are allowed
  // just where the reply may end. Returns false if no token is allowed: the reply is then over, as happens after the
  // stop token, and at the end of the grammar if the model has no stop token.
  bool fill_mask(std::span<uint32_t> mask);
  // Whether the reply could end where the latest mask was filled.
  bool may_end() const;
  // Returns false, and changes nothing, if the token is not allowed.
  bool accept(TokenId token);
  // Undoes the last `count` accepted tokens, such as rejected drafts.
  void roll_back(size_t count);

 private:
  friend class GrammarCompiler;
  struct Parts;
  explicit GrammarMatcher(std::unique_ptr<Parts> parts);
  std::unique_ptr<Parts> parts_;
};

// Makes matchers for one model. Safe to share between threads. Compiled grammars are cached, within a bound on memory.
class GrammarCompiler {
 public:
  // Cheap: the vocabulary is indexed when the first grammar needs it. `vocabulary_size` is the number of the model's
  // logits, which may differ from the tokenizer's size.
  GrammarCompiler(Tokenizer tokenizer, size_t vocabulary_size, std::vector<TokenId> stop_tokens);

  // Null unless rules.needs_grammar(). Throws a UsageError that names the place and the cause if a schema is
  // malformed, too large, or uses something that cannot be enforced. Call it on the request's own thread. A
  // grammar's tables are made as replies reach them, so a few of its first masks take milliseconds.
  std::unique_ptr<GrammarMatcher> compile(const ReplyRules& rules) const;

 private:
  struct Parts;
  std::shared_ptr<Parts> parts_;
};

}  // namespace yoke
