#include "text/grammar/grammar.h"

#include <xgrammar/compiler.h>
#include <xgrammar/matcher.h>

#include <algorithm>
#include <mutex>
#include <optional>
#include <set>

#include "base/error.h"
#include "text/grammar/reply_grammar.h"

namespace yoke {
namespace {

constexpr int64_t kCacheBytes = int64_t{256} << 20;
constexpr size_t kCachedGrammars = 64;
constexpr size_t kWordBits = 32;

size_t words_for(size_t tokens) { return (tokens + kWordBits - 1) / kWordBits; }

// XGrammar gets a stop token of its own, in a word of the mask past the model's, since a model may have none.
struct ModelTokens {
  size_t count;
  std::vector<TokenId> stops;

  TokenId own_stop() const { return static_cast<TokenId>(words_for(count) * kWordBits); }
  bool is_stop(TokenId token) const { return std::ranges::find(stops, token) != stops.end(); }
};

// XGrammar never allows a token without bytes.
xgrammar::TokenizerInfo index_vocabulary(const Tokenizer& tokenizer, const ModelTokens& tokens) {
  std::vector<std::string> texts(tokens.own_stop() + 1);
  for (TokenId id = 0; static_cast<size_t>(id) < std::min(tokens.count, tokenizer.size()); ++id) {
    std::string text = tokenizer.bytes_of(id);
    if (!tokens.is_stop(id) && (!tokenizer.is_special(id) || is_markup_token(text))) texts[id] = std::move(text);
  }
  return {texts, xgrammar::VocabType::RAW, std::nullopt, std::vector{tokens.own_stop()}};
}

// Without the time and the source line that XGrammar puts first.
std::string_view cause_of(const std::exception& error) {
  std::string_view text = error.what();
  if (const size_t end = text.find(": "); text.starts_with('[') && end != std::string_view::npos)
    text.remove_prefix(end + 2);
  return text.substr(0, text.find('\n'));
}

}  // namespace

struct GrammarMatcher::Parts {
  ModelTokens tokens;
  xgrammar::TokenizerInfo vocabulary;
  xgrammar::GrammarMatcher matcher;
  std::vector<uint32_t> mask;
};

GrammarMatcher::GrammarMatcher(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
GrammarMatcher::GrammarMatcher(GrammarMatcher&&) noexcept = default;
GrammarMatcher& GrammarMatcher::operator=(GrammarMatcher&&) noexcept = default;
GrammarMatcher::~GrammarMatcher() = default;

size_t GrammarMatcher::mask_words() const { return words_for(parts_->tokens.count); }

bool GrammarMatcher::fill_mask(std::span<uint32_t> mask) {
  if (mask.size() < mask_words()) fail("a mask has {} words, expected at least {}", mask.size(), mask_words());
  std::ranges::fill(mask, 0);
  if (parts_->matcher.IsTerminated()) return false;

  auto words = static_cast<int64_t>(parts_->mask.size());
  DLTensor tensor{.data = parts_->mask.data(),
                  .device = {kDLCPU, 0},
                  .ndim = 1,
                  .dtype = xgrammar::GetBitmaskDLType(),
                  .shape = &words};
  parts_->matcher.FillNextTokenBitmask(&tensor);
  std::copy_n(parts_->mask.begin(), mask_words(), mask.begin());
  if (may_end()) {
    for (const TokenId stop : parts_->tokens.stops) mask[stop / kWordBits] |= uint32_t{1} << stop % kWordBits;
  }
  return std::ranges::any_of(mask, [](uint32_t word) { return word != 0; });
}

bool GrammarMatcher::may_end() const { return (parts_->mask.back() & 1) != 0; }

bool GrammarMatcher::accept(TokenId token) {
  Parts& parts = *parts_;
  if (parts.matcher.IsTerminated()) return false;
  if (parts.tokens.is_stop(token)) return parts.matcher.AcceptToken(parts.tokens.own_stop());
  // XGrammar would print a warning about these.
  if (static_cast<size_t>(token) >= parts.tokens.count || parts.vocabulary.GetDecodedVocab()[token].empty())
    return false;
  return parts.matcher.AcceptToken(token);
}

void GrammarMatcher::roll_back(size_t count) { parts_->matcher.Rollback(static_cast<int>(count)); }

struct GrammarCompiler::Parts {
  Parts(Tokenizer model_tokenizer, ModelTokens model_tokens)
      : tokenizer(std::move(model_tokenizer)), tokens(std::move(model_tokens)) {}

  // XGrammar measures a grammar only when it enters the cache, before its tables grow. So the cache is also replaced
  // once it has seen enough of them.
  xgrammar::GrammarCompiler compiler_for(const std::string& grammar) {
    const std::scoped_lock lock(mutex);
    if (!vocabulary) vocabulary = index_vocabulary(tokenizer, tokens);
    const size_t hash = std::hash<std::string>()(grammar);
    if (!compiler || (seen.size() == kCachedGrammars && !seen.contains(hash))) {
      // A state's table is made when a reply first reaches it. Making all at once could take minutes.
      compiler.emplace(*vocabulary, /*max_threads=*/1, /*cache_enabled=*/true, kCacheBytes,
                       /*enable_dynamic_compilation=*/true);
      seen.clear();
    }
    seen.insert(hash);
    return *compiler;
  }

  const Tokenizer tokenizer;
  const ModelTokens tokens;
  std::mutex mutex;
  std::optional<xgrammar::TokenizerInfo> vocabulary;
  std::optional<xgrammar::GrammarCompiler> compiler;
  std::set<size_t> seen;
};

GrammarCompiler::GrammarCompiler(Tokenizer tokenizer, size_t vocabulary_size, std::vector<TokenId> stop_tokens) {
  std::erase_if(stop_tokens, [&](TokenId token) { return static_cast<size_t>(token) >= vocabulary_size; });
  parts_ = std::make_shared<Parts>(std::move(tokenizer), ModelTokens{vocabulary_size, std::move(stop_tokens)});
}

std::unique_ptr<GrammarMatcher> GrammarCompiler::compile(const ReplyRules& rules) const {
  if (!rules.needs_grammar()) return nullptr;
  const ModelTokens& tokens = parts_->tokens;
  try {
    const std::string grammar = write_reply_grammar(rules);
    const xgrammar::CompiledGrammar compiled = parts_->compiler_for(grammar).CompileGrammar(grammar);
    GrammarMatcher::Parts matcher{tokens, compiled.GetTokenizerInfo(), xgrammar::GrammarMatcher(compiled),
                                  std::vector<uint32_t>(words_for(tokens.count) + 1)};
    return std::make_unique<GrammarMatcher>(
        GrammarMatcher(std::make_unique<GrammarMatcher::Parts>(std::move(matcher))));
  } catch (const Error&) {
    throw;
  } catch (const std::runtime_error& error) {
    fail<UsageError>("a schema in the request cannot be enforced: {:.400}", cause_of(error));
  }
}

}  // namespace yoke
