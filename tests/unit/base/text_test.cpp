// UTF-8, the decoding of text files, and JSON.
#include <gmock/gmock.h>

#include <map>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/utf8.h"

namespace yoke {
namespace {

using namespace std::string_literals;
using enum Utf8Character::State;

auto is_refused_for(const std::string& text) { return testing::ThrowsMessage<Error>(testing::HasSubstr(text)); }

bool is_surrogate(char32_t code_point) { return code_point >= 0xD800 && code_point <= 0xDFFF; }

// The table of the Unicode standard, row by row.
std::string encode_by_table(char32_t c) {
  const auto byte = [](char32_t value) { return static_cast<char>(value); };
  const auto tail = [&](char32_t value) { return byte(128 + value % 64); };
  if (c < 128) return {byte(c)};
  if (c < 2048) return {byte(192 + c / 64), tail(c)};
  if (c < 65536) return {byte(224 + c / 4096), tail(c / 64), tail(c)};
  return {byte(240 + c / 262144), tail(c / 4096), tail(c / 64), tail(c)};
}

TEST(Utf8, EveryCharacterAndEveryCutOfIt) {
  for (char32_t code_point = 0; code_point <= 0x10FFFF; ++code_point) {
    if (is_surrogate(code_point)) continue;
    std::string text;
    append_utf8(text, code_point);
    ASSERT_EQ(text, encode_by_table(code_point));
    const Utf8Character whole = decode_utf8(text + "\x80");
    ASSERT_TRUE(whole.state == valid && whole.code_point == code_point && whole.bytes == text.size()) << text;
    for (size_t length = 1; length < text.size(); ++length) {
      const Utf8Character cut = decode_utf8(text.substr(0, length));
      ASSERT_TRUE(cut.state == incomplete && cut.bytes == length) << text;
      const Utf8Character broken = decode_utf8(text.substr(0, length) + "a");
      ASSERT_TRUE(broken.state == invalid && broken.bytes == length && broken.code_point == 0xFFFD) << text;
    }
  }
}

// Overlong forms, surrogates and values past U+10FFFF all show in the first two bytes.
TEST(Utf8, RefusesEveryPairThatBeginsNoCharacter) {
  std::set<std::string> beginnings;
  for (char32_t code_point = 128; code_point <= 0x10FFFF; ++code_point) {
    if (!is_surrogate(code_point)) beginnings.insert(encode_by_table(code_point).substr(0, 2));
  }
  for (int pair = 0x8000; pair <= 0xFFFF; ++pair) {
    const std::string text = {static_cast<char>(pair >> 8), static_cast<char>(pair)};
    const Utf8Character character = decode_utf8(text);
    ASSERT_EQ(character.state != invalid, beginnings.contains(text)) << pair;
    ASSERT_EQ(character.bytes, beginnings.contains(text) ? 2 : 1) << pair;
  }
}

TEST(Utf8, NamesThePlaceOfAFault) {
  EXPECT_EQ(find_invalid_utf8(""), std::string::npos);
  EXPECT_EQ(find_invalid_utf8("é€😀"), std::string::npos);
  EXPECT_EQ(find_invalid_utf8("é\xE2\x82"), 2);
  EXPECT_THAT([] { require_utf8("caf\xE9 noir", "menu"); },
              is_refused_for("menu is not UTF-8 text: found byte 0xE9 at offset 3"));
}

TEST(DecodeText, ReadsWhatEditorsSave) {
  EXPECT_EQ(decode_text("", "f"), "");
  EXPECT_EQ(decode_text("é\r\n", "f"), "é\r\n");
  EXPECT_EQ(decode_text("a\0b\0\0c"s, "f"), "a\0b\0\0c"s);
  EXPECT_EQ(decode_text("\xEF\xBB\xBFé", "f"), "é");
  EXPECT_EQ(decode_text("\xFF\xFE", "f"), "");
  EXPECT_EQ(decode_text("\xFF\xFEx\0\xAC\x20\x3D\xD8\x00\xDE"s, "f"), "x€😀");
  EXPECT_EQ(decode_text("\xFE\xFF\0x\x20\xAC\xD8\x3D\xDE\x00"s, "f"), "x€😀");
}

TEST(DecodeText, RefusesTheRest) {
  const std::map<std::string, std::string> messages = {
      {"\xFF\xFE\0\0x\0\0\0"s, "UTF-32"},
      {"\0\0\xFE\xFF\0\0\0x"s, "UTF-32"},
      {"\xFF\xFEx", "ends in the middle of a character"},
      {"\xFF\xFE\x3D\xD8", "half a surrogate pair at offset 2"},
      {"\xFF\xFEx\0\x00\xDE\x3D\xD8"s, "half a surrogate pair at offset 4"},
      {"caf\xE9", "not UTF-8"},
      {"H\0i\0!\0"s, "UTF-16 text without a byte-order mark"},
      {"\0c\0l\0\xE9"s, "UTF-16 text without a byte-order mark"},
  };
  for (const auto& entry : messages) EXPECT_THAT([&] { decode_text(entry.first, "f"); }, is_refused_for(entry.second));
}

TEST(Json, LimitsNesting) {
  const auto nested = [](size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_EQ(dump_json(parse_json(nested(kMaxJsonDepth), "f")), nested(kMaxJsonDepth));
  EXPECT_THAT([&] { parse_json(nested(kMaxJsonDepth + 1), "f"); }, is_refused_for("limit of 128"));
  EXPECT_THAT([] { parse_sorted_json(std::string(1'000'000, '{'), "f"); }, is_refused_for("limit of 128"));
  EXPECT_THAT([&] { parse_json(R"(["\\",)" + nested(kMaxJsonDepth) + "]", "f"); }, is_refused_for("limit of 128"));
  EXPECT_EQ(parse_json(R"("\")" + nested(200) + '"', "f"), '"' + nested(200));
}

TEST(Json, ReadsPythonsNonFiniteNumbersAsStrings) {
  EXPECT_EQ(dump_json(parse_json(R"([NaN, -1, Infinity,-Infinity, "NaN"])", "f")),
            R"(["NaN",-1,"Infinity","-Infinity","NaN"])");
}

TEST(Json, KeepsOrSortsKeys) {
  EXPECT_EQ(dump_json(parse_json(R"({"b":1,"a":2})", "f")), R"({"b":1,"a":2})");
  EXPECT_EQ(parse_sorted_json(R"({"b":1,"a":2})", "f").dump(), R"({"a":2,"b":1})");
}

TEST(Json, BuildsTheTreeThatTheLibraryDoes) {
  const std::string text = R"({"b": [1, -2, 3.5, [], {}, [{"": null}]], "a": {"x": true, "y": "é", "x": [0]}, "b": 7})";
  EXPECT_EQ(dump_json(parse_json(text, "f")), Json::parse(text).dump());
  EXPECT_EQ(parse_json("18446744073709551615", "f"), UINT64_MAX);
}

TEST(Json, NamesTheSourceOfAFault) {
  for (const std::string& text : {""s, "{"s, "[1,]"s, "1 2"s, "\"\\"s, "1e999"s, "\"\xFF\""s, "]]"s, "{}\0{"s}) {
    EXPECT_THAT([&] { parse_json(text, "config.json"); }, is_refused_for("config.json is not valid JSON")) << text;
  }
  EXPECT_THAT([] { parse_json("{\n\n x}", "f"); }, is_refused_for("line 3"));
}

TEST(Json, WritesBrokenTextWithReplacementCharacters) { EXPECT_EQ(dump_json("a\xE2\x82"), "\"a\uFFFD\""); }

}  // namespace
}  // namespace yoke
