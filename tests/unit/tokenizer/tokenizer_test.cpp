// What the `tokenizers` library has no answer to. tests/e2e/test_tokenizer.py compares the rest with it.
#include "text/tokenizer/tokenizer.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <thread>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "text/tokenizer/detokenizer.h"

namespace yoke {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

enum : TokenId { kLess, kS, kMore, kA, kSpace, kLessS, kBegin, kSpaceA, kByteC3, kByteA9, kBeginA, kThink, kEnd };

// Its merges can build the special token <s>. </s> is sought after normalisation, as "▁</s>".
constexpr std::string_view kFile = R"({
  "model": {
    "type": "BPE", "byte_fallback": true, "ignore_merges": true,
    "vocab": {"<": 0, "s": 1, ">": 2, "a": 3, "▁": 4, "<s": 5, "<s>": 6, "▁a": 7, "<0xC3>": 8, "<0xA9>": 9},
    "merges": ["< s", "<s >", "▁ a"]},
  "added_tokens": [
    {"id": 6, "content": "<s>", "special": true, "normalized": false,
     "single_word": false, "lstrip": false, "rstrip": false},
    {"id": 10, "content": "<s>aa", "special": true, "normalized": false,
     "single_word": false, "lstrip": false, "rstrip": false},
    {"id": 11, "content": "<think>", "special": false, "normalized": false,
     "single_word": false, "lstrip": false, "rstrip": false},
    {"id": 12, "content": "</s>", "special": true, "normalized": true,
     "single_word": false, "lstrip": false, "rstrip": false}],
  "normalizer": {"type": "Sequence", "normalizers": [
    {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
  "pre_tokenizer": {"type": "Split", "pattern": {"String": "<s>"}, "behavior": "Isolated"},
  "decoder": {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
    {"type": "Strip", "content": " ", "start": 1, "stop": 0}]}
})";

Tokenizer small_tokenizer(std::string_view document = kFile) {
  const auto path = std::filesystem::path(testing::TempDir()) / fmt::format("tokenizer {}.json", getpid());
  OutputFile file(path);
  file.write(document);
  file.commit();
  Tokenizer tokenizer = Tokenizer::from_file(path);
  std::filesystem::remove(path);
  return tokenizer;
}

std::vector<std::string> stream(Detokenizer detokenizer, const std::vector<TokenId>& tokens) {
  std::vector<std::string> pieces;
  pieces.reserve(tokens.size() + 1);
  for (const TokenId token : tokens) pieces.push_back(detokenizer.push(token));
  pieces.push_back(detokenizer.finish());
  return pieces;
}

// The small tokenizer, with `count` of `step` as its `component`.
Tokenizer repeating(const std::string& component, const std::string& list, std::string_view step, size_t count) {
  Json document = parse_json(kFile, "the file");
  document["added_tokens"].erase(3);  // It would meet the normalizer while the file is read.
  document[component] = {{"type", "Sequence"}, {list, std::vector<Json>(count, parse_json(step, "the step"))}};
  return small_tokenizer(dump_json(document));
}

constexpr std::string_view kDoubling = R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aa"})";

TEST(Growth, OfANormalizerIsLimited) {
  const std::string text(1000, 'a');
  EXPECT_EQ(repeating("normalizer", "normalizers", kDoubling, 5).encode(text).size(), 32'000);
  for (const size_t count : {6, 100}) {
    EXPECT_THAT([&] { repeating("normalizer", "normalizers", kDoubling, count).encode(text); },
                ThrowsMessage<Error>(HasSubstr("normalizer in tokenizer.json grows a text of 1000 bytes past")));
  }
}

TEST(Growth, CountsThePrefixOfEachTextBetweenAddedTokens) {
  const Tokenizer tokenizer = repeating("normalizer", "normalizers", R"({"type": "Prepend", "prepend": "s"})", 200);
  EXPECT_EQ(tokenizer.encode("a<s>").size(), 202);
  EXPECT_THAT([&] { tokenizer.encode("a<s>a<s>a<s>a<s>a<s>"); }, ThrowsMessage<Error>(HasSubstr("the normalizer in")));
}

TEST(Growth, OfAPreTokenizerIsLimited) {
  // Each pass spells every byte of "é" with two.
  constexpr std::string_view kByteLevel = R"({"type": "ByteLevel", "add_prefix_space": false, "use_regex": false})";
  EXPECT_THAT([&] { repeating("pre_tokenizer", "pretokenizers", kByteLevel, 100).encode("é"); },
              ThrowsMessage<Error>(HasSubstr("the pre_tokenizer in tokenizer.json grows a text of 2 bytes")));
}

TEST(Growth, OfADecoderIsRefusedWhenTheFileIsRead) {
  EXPECT_EQ(repeating("decoder", "decoders", kDoubling, 5).bytes_of(kA), std::string(32, 'a'));
  EXPECT_THAT([&] { repeating("decoder", "decoders", kDoubling, 6); },
              ThrowsMessage<Error>(HasSubstr("decoder.decoders[5] can grow a token past the limit of 32")));
}

TEST(Limits, RefuseAPatternThatIsCostlyAtEveryCharacter) {
  constexpr std::string_view kSplit =
      R"({"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "(?:.|.){0,19}[xy]|."}})";
  EXPECT_THAT([&] { repeating("pre_tokenizer", "pretokenizers", kSplit, 1).encode(std::string(200, 'a')); },
              ThrowsMessage<Error>(HasSubstr("backtracks too much")));
}

TEST(Limits, RefuseAVastAddedToken) {
  Json document = parse_json(kFile, "the file");
  const auto with_length = [&](size_t bytes) {
    document["added_tokens"][2]["content"] = std::string(bytes, 'a');
    return small_tokenizer(dump_json(document));
  };
  EXPECT_THAT(with_length(4096).encode(std::string(4096, 'a')), ElementsAre(kThink));
  EXPECT_THAT([&] { with_length(4097); }, ThrowsMessage<Error>(HasSubstr("within the limit of 4096 bytes")));
}

TEST(Limits, RefuseATemplateOfVeryManyTokens) {
  constexpr std::string_view kTemplate = R"({"type": "TemplateProcessing", "single": [
    {"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "<s>"}}]})";
  Json document = parse_json(kFile, "the file");
  document["post_processor"] = parse_json(kTemplate, "the template");
  const auto with_ids = [&](size_t count) {
    document["post_processor"]["special_tokens"]["<s>"]["ids"] = std::vector<TokenId>(count, kBegin);
    return small_tokenizer(dump_json(document));
  };
  EXPECT_EQ(with_ids(128).add_special_tokens({}).size(), 256);
  EXPECT_THAT([&] { with_ids(129); }, ThrowsMessage<Error>(HasSubstr("adds more than the limit of 256 tokens")));
}

TEST(LiteralText, IsNotRebuiltIntoASpecialTokenByMerges) {
  EXPECT_THAT(small_tokenizer().encode(MarkedText{"<s><s><s>", {{3, 6}}}),
              ElementsAre(kBegin, kSpace, kLessS, kMore, kBegin));
}

TEST(LiteralText, SpoilsASpellingWithOneByte) {
  for (size_t byte = 0; byte < 3; ++byte) {
    EXPECT_THAT(small_tokenizer().encode(MarkedText{"<s>", {{byte, byte + 1}}}), ElementsAre(kSpace, kLessS, kMore));
  }
}

TEST(LiteralText, CannotExtendTheTokenBeforeIt) {
  EXPECT_THAT(small_tokenizer().encode("<s>aa"), ElementsAre(kBeginA));
  EXPECT_THAT(small_tokenizer().encode(MarkedText{"<s>aa", {{3, 5}}}), ElementsAre(kBegin, kSpaceA, kA));
}

TEST(LiteralText, IsFollowedThroughTheNormalizer) {
  EXPECT_THAT(small_tokenizer().encode(MarkedText{"a </s>", {{0, 2}}}), ElementsAre(kSpaceA, kEnd));
  EXPECT_THAT(small_tokenizer().encode(MarkedText{"a </s>", {{2, 6}}}), ElementsAre(kSpaceA, kSpace, kLessS, kMore));
}

TEST(LiteralText, KeepsAddedTokensThatAreNotSpecial) {
  EXPECT_THAT(small_tokenizer().encode(MarkedText{"<think>", {{0, 7}}}), ElementsAre(kThink));
}

TEST(LiteralText, MustLieWithinTheText) {
  const MarkedText text{"abc", {{2, 4}}};
  EXPECT_THAT([&] { Tokenizer::bytes().encode(text); }, ThrowsMessage<Error>(HasSubstr("literal range 2 to 4")));
}

TEST(Tokenizer, RefusesTextThatIsNotUtf8) {
  for (const std::string_view text : {"ab\xFF", "ab\xC3", "ab\xED\xA0\x80", "ab\xC0\x80"}) {
    EXPECT_THAT([&] { small_tokenizer().encode(text); }, ThrowsMessage<Error>(HasSubstr("at offset 2")));
  }
}

TEST(Tokenizer, OfBytesGivesEachByteItsValue) {
  const Tokenizer tokenizer = Tokenizer::bytes();
  EXPECT_EQ(tokenizer.size(), 256);
  EXPECT_THAT(tokenizer.encode(std::string_view("a \0é", 5)), ElementsAre('a', ' ', 0, 0xC3, 0xA9));
  EXPECT_THAT(tokenizer.encode(std::string_view()), ElementsAre());
  EXPECT_THAT(tokenizer.add_special_tokens({1, 2}), ElementsAre(1, 2));
}

TEST(Tokenizer, CanBeSharedBetweenThreads) {
  const Tokenizer tokenizer = small_tokenizer();
  const auto work = [&](const std::string& text, const std::vector<TokenId>& expected) {
    for (int i = 0; i < 5000; ++i) ASSERT_EQ(tokenizer.encode(text), expected);
  };
  std::thread other(work, "a a", std::vector<TokenId>{kSpaceA, kSpaceA});
  work("sss s", {kSpace, kS, kS, kS, kSpace, kS});
  other.join();
}

TEST(Detokenizer, GivesACharacterAsSoonAsItIsWhole) {
  EXPECT_THAT(stream(Detokenizer(Tokenizer::bytes()), {'a', 0xE2, 0x82, 0xAC, 0xFF, 0xE2, 'b', 0xE2, 0x82}),
              ElementsAre("a", "", "", "€", "\uFFFD", "", "\uFFFDb", "", "", "\uFFFD"));
}

TEST(Detokenizer, GivesARunOfFallbackBytesWhenItEnds) {
  EXPECT_THAT(stream(Detokenizer(small_tokenizer()), {kByteC3, kByteA9, kA, kByteC3, kByteA9}),
              ElementsAre("", "", "éa", "", "", "é"));
}

TEST(Detokenizer, SkipsIdsThatTheTokenizerLacks) {
  EXPECT_THAT(stream(Detokenizer(Tokenizer::bytes()), {0xC3, -1, 256, 0xA9}), ElementsAre("", "", "", "é", ""));
}

TEST(Detokenizer, KeepsTheLeadingSpaceOfAContinuation) {
  EXPECT_THAT(stream(Detokenizer(small_tokenizer()), {kSpaceA, kSpaceA}), ElementsAre("a", " a", ""));
  EXPECT_THAT(stream(Detokenizer(small_tokenizer(), Detokenizer::Start::continuation), {kSpaceA}),
              ElementsAre(" a", ""));
}

}  // namespace
}  // namespace yoke
