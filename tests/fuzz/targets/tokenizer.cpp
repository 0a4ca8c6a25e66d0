// A tokenizer.json, and then a text to encode and decode with it.
#include "text/tokenizer/tokenizer.h"

#include "base/json.h"
#include "fuzz/target.h"
#include "text/tokenizer/byte_alphabet.h"
#include "text/tokenizer/detokenizer.h"

namespace yoke::fuzz {
namespace {

constexpr std::string_view kByteLevel = R"json({
"added_tokens": [{"id": 9, "content": "<|end|>", "special": true, "normalized": false, "lstrip": false, "rstrip": false,
  "single_word": false}, {"id": 10, "content": "<think>", "special": false, "normalized": true, "lstrip": true,
  "rstrip": true, "single_word": true}],
"normalizer": {"type": "NFC"},
"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Split", "behavior": "Isolated", "invert": false,
  "pattern": {"Regex": "(?i:'s|'t)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
  {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]},
"post_processor": {"type": "ByteLevel"}, "decoder": {"type": "ByteLevel"},
"model": {"type": "BPE", "ignore_merges": true, "merges": [["a", "b"], ["Ġ", "ab"], ["Ã", "©"], ["a", "a"]],
  "vocab": {"a": 0, "b": 1, "Ġ": 2, "ab": 3, "Ġab": 4, "Ã": 5, "©": 6, "Ã©": 7, "aa": 8}}})json";

constexpr std::string_view kFallback = R"json({
"added_tokens": [{"id": 1, "content": "<s>", "special": true, "normalized": true, "lstrip": false, "rstrip": false,
  "single_word": false}],
"normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"},
  {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
"post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"id": "<s>",
  "ids": [1], "tokens": ["<s>"]}},
  "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]},
"decoder": {"type": "Sequence", "decoders": [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
  {"type": "ByteFallback"}, {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
"model": {"type": "BPE", "unk_token": "<unk>", "fuse_unk": true, "byte_fallback": true, "merges": ["a b", "▁ ab"],
  "vocab": {"<unk>": 0, "<s>": 1, "<0xC3>": 2, "<0xA9>": 3, "a": 4, "b": 5, "▁": 6, "ab": 7, "▁ab": 8}}})json";

constexpr std::string_view kMetaspace = R"json({"normalizer": {"type": "NFKC"},
"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": true},
  {"type": "Punctuation", "behavior": "Contiguous"},
  {"type": "Split", "behavior": "MergedWithNext", "invert": true, "pattern": {"String": "b"}},
  {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": true}]},
"decoder": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "▁": 2, "▁a": 3, "1": 4}, "merges": [["▁", "a"]]}})json";

Tokenizer load(std::string_view document) {
  write_file(scratch_folder() / "tokenizer.json", document);
  return Tokenizer::from_file(scratch_folder() / "tokenizer.json");
}

// It has every byte and no normaliser, so it loses nothing.
Tokenizer load_lossless() {
  Json document = parse_json(kByteLevel, "the seed");
  document.erase("normalizer");
  document.erase("added_tokens");
  Json& vocabulary = document["model"]["vocab"];
  for (int byte = 0; byte < 256; ++byte) {
    vocabulary.emplace(spell_bytes(std::string(1, static_cast<char>(byte))), vocabulary.size());
  }
  return load(dump_json(document));
}

std::string decode(const Tokenizer& tokenizer, const std::vector<TokenId>& tokens) {
  Detokenizer detokenizer(tokenizer);
  std::string text;
  for (const TokenId token : tokens) {
    const std::string piece = detokenizer.push(token);
    check(is_utf8(piece), "each piece is whole characters");
    text += piece;
  }
  text += detokenizer.finish();
  check(is_utf8(text), "the text is UTF-8");
  return text;
}

}  // namespace

void exercise(std::string_view input) {
  static const Tokenizer kLossless = load_lossless();
  const auto [document, bytes] = split(input);
  const std::string text = as_utf8(bytes);
  check(decode(kLossless, kLossless.encode(text)) == text, "decoding undoes encoding");

  const Tokenizer tokenizer = load(document);
  const std::vector<TokenId> tokens = tokenizer.encode(text);
  check(tokens == tokenizer.encode(MarkedText{text, {}}), "a text without marks is encoded as a plain one");
  const MarkedText marked{text, {{text.size() / 2, text.size()}}};
  for (const std::vector<TokenId>& list : {tokenizer.add_special_tokens(tokens), tokenizer.encode(marked)}) {
    for (const TokenId token : list) check(static_cast<size_t>(token) < tokenizer.size(), "ids are in the vocabulary");
    decode(tokenizer, list);
  }
  std::vector<TokenId> any;  // A model may write any token after any other.
  for (const char byte : bytes) any.push_back(byte & 15);
  decode(tokenizer, any);
  for (const TokenId token : any) tokenizer.find(tokenizer.bytes_of(token));
}

std::vector<std::string> seeds() {
  constexpr std::string_view kText = "<s>ab ab's  é e\u0301\u0323 ﬁ 한\u1100\u1161 aaa 1234!?\r\n <think> <|end|>b";
  return {join(kByteLevel, kText), join(kFallback, kText), join(kMetaspace, kText)};
}

std::vector<std::string> dictionary() {
  return words_of(
      R"words(type Sequence NFC NFD NFKC NFKD Lowercase Strip Prepend Replace Split ByteLevel Metaspace Digits
    Punctuation Whitespace WhitespaceSplit ByteFallback Fuse TemplateProcessing RobertaProcessing BertProcessing
    processors Removed Isolated MergedWithPrevious MergedWithNext Contiguous Regex String invert use_regex
    add_prefix_space prepend_scheme always never first dropout continuing_subword_prefix end_of_word_suffix unk_token
    fuse_unk byte_fallback ignore_merges lstrip rstrip single_word normalized special start stop <0x00> <0xFF> ▁ Ġ
    \p{L} \p{Han} \P{M} \s \S \w \W \d \h \b \K \R \X \x{10FFFF} \u00e9 (?i: (?= (?! (?<= (?> [^
    [[:alpha:]] && ) ] {0,} *+
    +? ^ $ | ﷺ 🙂)words");
}

}  // namespace yoke::fuzz
