#include "text/tokenizer/tokenizer.h"

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "base/utf8.h"
#include "text/tokenizer/byte_alphabet.h"
#include "text/tokenizer/parts.h"

namespace yoke {
namespace {

std::string origins_of(std::string_view text, const std::vector<Range>& literal) {
  require_utf8(text, "the text to tokenize");
  std::string origins(text.size(), 0);
  for (const Range& range : literal) {
    if (range.begin > range.end || range.end > text.size()) {
      fail("found the literal range {} to {}; expected one within the text's {} bytes", range.begin, range.end,
           text.size());
    }
    origins.replace(range.begin, range.size(), range.size(), kFromLiteral);
  }
  const size_t first_bytes = text.empty() ? 0 : decode_utf8(text).bytes;
  for (size_t i = 0; i < first_bytes; ++i) origins[i] |= kFromFirstCharacter;
  return origins;
}

}  // namespace

Tokenizer::Parts::Parts(BpeTables tables, BpeOptions options)
    : model(std::move(tables), std::move(options)), is_special(model.vocabulary().id_limit()) {}

void Tokenizer::Parts::add(const AddedToken& token) {
  (token.normalized ? normalized_tokens : raw_tokens).add(token);
  added_ids[token.content] = token.id;
  added_spellings[token.id] = token.spelling;
  is_special.resize(std::max<size_t>(is_special.size(), token.id + 1));
  is_special[token.id] = token.special;
}

std::vector<TokenId> Tokenizer::Parts::encode(TracedView input) const {
  std::vector<TokenId> tokens;
  BpeModel::Scratch scratch;
  // A special token may be in the model's vocabulary too, where merges could rebuild it from a user's text.
  const std::vector<bool> nothing;
  bool has_literal = false;
  const PreTokenizer::Sink encode_words = pre_tokenizer.feeding(
      [&](PreTokenizer::Piece word) { model.encode(word.text, has_literal ? is_special : nothing, scratch, tokens); },
      GrowthLimit(input.text.size()));
  raw_tokens.split(input, tokens, [&](TracedView raw) {
    normalized_tokens.split(normalizer.apply(raw).view(), tokens, [&](TracedView plain) {
      has_literal = plain.count(kFromLiteral) > 0;
      encode_words({plain.text, plain.count(kFromFirstCharacter)});
    });
  });
  return tokens;
}

std::string_view Tokenizer::Parts::spelling(TokenId id) const {
  const auto added = added_spellings.find(id);
  return added != added_spellings.end() ? added->second : model.vocabulary().spelling(id);
}

Tokenizer::Tokenizer(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

// "truncation" and "padding" are left unread. They shape training batches, and transformers turns them off too.
Tokenizer Tokenizer::from_file(const std::filesystem::path& tokenizer_json) {
  const std::string text = read_text_file(tokenizer_json);
  try {
    auto [root, tables] = parse_tokenizer_file(text);
    BpeOptions options = BpeOptions::from_setting(root["model"]);
    if (tables.vocab.empty()) root["model"]["vocab"].refuse("an object with at least one token");
    auto parts = std::make_shared<Parts>(std::move(tables), std::move(options));
    if (const auto normalizer = root.find("normalizer")) parts->normalizer = Normalizer(*normalizer);
    if (const auto pre_tokenizer = root.find("pre_tokenizer")) parts->pre_tokenizer = PreTokenizer(*pre_tokenizer);
    if (const auto list = root.find("added_tokens")) {
      for (const auto& token : read_added_tokens(*list, parts->model.vocabulary(), parts->normalizer))
        parts->add(token);
    }
    if (const auto post_processor = root.find("post_processor")) {
      parts->post_processor = PostProcessor(*post_processor, parts->is_special.size());
    }
    parts->decoder = TokenDecoder(root["decoder"]);
    return Tokenizer(std::move(parts));
  } catch (const Error& error) {
    fail("cannot use {}: {}", tokenizer_json.string(), error.what());
  }
}

Tokenizer Tokenizer::bytes() {
  BpeTables tables;
  for (TokenId id = 0; id < 256; ++id)
    tables.vocab.emplace_back(spell_bytes(std::string(1, static_cast<char>(id))), id);
  auto parts = std::make_shared<Parts>(std::move(tables), BpeOptions());
  parts->pre_tokenizer = PreTokenizer::bytes();
  parts->decoder.bytes = TokenDecoder::Bytes::alphabet;
  return Tokenizer(std::move(parts));
}

std::vector<TokenId> Tokenizer::encode(std::string_view text) const {
  return parts_->encode({text, origins_of(text, {})});
}

std::vector<TokenId> Tokenizer::encode(const MarkedText& text) const {
  return parts_->encode({text.text, origins_of(text.text, text.literal)});
}

std::vector<TokenId> Tokenizer::add_special_tokens(std::vector<TokenId> tokens) const {
  const PostProcessor& added = parts_->post_processor;
  tokens.insert(tokens.begin(), added.before.begin(), added.before.end());
  tokens.insert(tokens.end(), added.after.begin(), added.after.end());
  return tokens;
}

std::optional<TokenId> Tokenizer::find(std::string_view spelling) const {
  const auto added = parts_->added_ids.find(spelling);
  return added != parts_->added_ids.end() ? added->second : parts_->model.vocabulary().find(spelling);
}

std::string Tokenizer::bytes_of(TokenId token) const {
  const TokenDecoder& decoder = parts_->decoder;
  std::string text = decoder.replace(parts_->spelling(token), false);
  if (decoder.bytes == TokenDecoder::Bytes::alphabet) return unspell_bytes(text).value_or(text);
  const std::optional<char> byte = decoder.bytes == TokenDecoder::Bytes::fallback ? fallback_byte(text) : std::nullopt;
  return byte ? std::string(1, *byte) : text;
}

bool Tokenizer::is_special(TokenId token) const {
  return static_cast<size_t>(token) < size() && parts_->is_special[token];
}

size_t Tokenizer::size() const { return parts_->is_special.size(); }

}  // namespace yoke
