// The matcher's contract. tests/e2e/test_grammar.py checks the grammars themselves.
#include <gtest/gtest.h>

#include <thread>

#include "base/json.h"
#include "text/grammar/grammar.h"
#include "unit/joining_thread.h"

namespace yoke {
namespace {

using Tokens = std::vector<TokenId>;

ReplyRules answering(const Json& schema) { return {.answer_schema = std::make_shared<const Json>(schema)}; }

Tokens allowed(GrammarMatcher& matcher) {
  std::vector<uint32_t> mask(matcher.mask_words(), ~0U);
  const bool allows_any = matcher.fill_mask(mask);
  Tokens tokens;
  for (TokenId id = 0; id < static_cast<TokenId>(mask.size() * 32); ++id) {
    if ((mask[id / 32] >> id % 32 & 1) != 0) tokens.push_back(id);
  }
  EXPECT_EQ(allows_any, !tokens.empty());
  return tokens;
}

TEST(GrammarMatcher, AllowsStopTokensOnlyWhereTheReplyMayEnd) {
  const auto matcher = GrammarCompiler(Tokenizer::bytes(), 301, {2, 300, 9999}).compile(answering({{"enum", {1, 12}}}));
  EXPECT_EQ(matcher->mask_words(), 10);
  EXPECT_EQ(allowed(*matcher), Tokens{'1'});
  for (const TokenId token : Tokens{'2', 2, 300, 299, 301, 320, -1}) EXPECT_FALSE(matcher->accept(token)) << token;
  EXPECT_TRUE(matcher->accept('1'));
  EXPECT_EQ(allowed(*matcher), (Tokens{2, '2', 300}));
  EXPECT_TRUE(matcher->accept(300));
  EXPECT_EQ(allowed(*matcher), Tokens{});
  EXPECT_FALSE(matcher->accept('2'));
  matcher->roll_back(2);
  EXPECT_EQ(allowed(*matcher), Tokens{'1'});
}

TEST(GrammarMatcher, EndsByItselfWithoutAStopToken) {
  const auto matcher = GrammarCompiler(Tokenizer::bytes(), 256, {}).compile(answering({{"const", 7}}));
  EXPECT_TRUE(matcher->accept('7'));
  EXPECT_EQ(allowed(*matcher), Tokens{});
}

TEST(GrammarMatcher, NeverAllowsTokensThatTheTokenizerOrTheModelLacks) {
  const ReplyRules free_text{.tool_choice = ReplyRules::ToolChoice::none};
  EXPECT_EQ(allowed(*GrammarCompiler(Tokenizer::bytes(), 1000, {}).compile(free_text)).back(), 255);
  EXPECT_EQ(allowed(*GrammarCompiler(Tokenizer::bytes(), 100, {}).compile(free_text)).back(), 99);
}

TEST(GrammarCompiler, LeavesAFreeReplyAlone) {
  EXPECT_EQ(GrammarCompiler(Tokenizer::bytes(), 256, {}).compile({}), nullptr);
}

TEST(GrammarCompiler, ServesManyThreadsAtOnce) {
  const GrammarCompiler compiler(Tokenizer::bytes(), 256, {});
  std::vector<JoiningThread> threads;
  threads.reserve(8);
  for (int thread = 0; thread < 8; ++thread) {
    threads.emplace_back([&] {
      for (int digit = 0; digit < 10; ++digit) {
        EXPECT_EQ(allowed(*compiler.compile(answering({{"const", digit}}))), Tokens{'0' + digit});
      }
    });
  }
}

}  // namespace
}  // namespace yoke
