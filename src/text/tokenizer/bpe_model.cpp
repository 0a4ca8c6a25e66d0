#include "text/tokenizer/bpe_model.h"

#include <algorithm>

#include "base/error.h"
#include "base/utf8.h"

namespace yoke {

BpeOptions BpeOptions::from_setting(const Setting& model) {
  // The oldest files name no type, and are known by their merges.
  if ((model.find("type") || !model.find("merges")) && model.type() != "BPE") {
    model["type"].refuse("BPE, the only supported kind of tokenizer");
  }
  model["merges"].items();
  if (const auto dropout = model.find("dropout"); dropout && dropout->number() != 0) {
    dropout->refuse("null: dropout is for training");
  }
  for (const std::string_view key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (const auto affix = model.find(key); affix && !affix->text().empty()) affix->refuse("null: it is not supported");
  }
  const std::optional<Setting> unk_token = model.find("unk_token");
  return {.byte_fallback = model.flag_or("byte_fallback", false),
          .unk_token = unk_token ? std::optional(unk_token->text()) : std::nullopt,
          .fuse_unk = model.flag_or("fuse_unk", false),
          .ignore_merges = model.flag_or("ignore_merges", false)};
}

BpeModel::BpeModel(BpeTables tables, BpeOptions options)
    : options_(std::move(options)), vocabulary_(std::move(tables.vocab)), merges_(tables.merges, vocabulary_) {
  for (char32_t code_point = 0; code_point < low_characters_.size(); ++code_point) {
    std::string character;
    append_utf8(character, code_point);
    low_characters_[code_point] = vocabulary_.find(character);
  }
  for (size_t byte = 0; options_.byte_fallback && byte < byte_tokens_.size(); ++byte) {
    byte_tokens_[byte] = vocabulary_.find(fmt::format("<0x{:02X}>", byte));
  }
}

void BpeModel::encode(std::string_view word, const std::vector<bool>& forbidden, Scratch& scratch,
                      std::vector<TokenId>& output) const {
  if (options_.ignore_merges) {
    const std::optional<TokenId> whole = vocabulary_.find(word);
    if (whole && (forbidden.empty() || !forbidden[*whole])) return output.push_back(*whole);
  }
  scratch.characters.clear();
  look_up_characters(word, scratch.characters);
  merges_.apply(scratch.characters, forbidden, scratch.merges, output);
}

void BpeModel::look_up_characters(std::string_view word, std::vector<TokenId>& tokens) const {
  // As in the `tokenizers` library, an unknown token is written late: after any byte tokens that follow it.
  bool owes_unknown = false;
  const auto settle = [&] {
    if (std::exchange(owes_unknown, false)) tokens.push_back(unknown_token());
  };
  while (!word.empty()) {
    const Utf8Character decoded = decode_utf8(word);
    const std::string_view character = word.substr(0, decoded.bytes);
    word.remove_prefix(decoded.bytes);
    const std::optional<TokenId> id =
        decoded.code_point < low_characters_.size() ? low_characters_[decoded.code_point] : vocabulary_.find(character);
    if (id) {
      settle();
      tokens.push_back(*id);
    } else if (!append_byte_tokens(character, tokens) && options_.unk_token) {
      if (!options_.fuse_unk) settle();
      owes_unknown = true;
    }
  }
  settle();
}

bool BpeModel::append_byte_tokens(std::string_view character, std::vector<TokenId>& tokens) const {
  if (!std::ranges::all_of(character, [&](uint8_t byte) { return byte_tokens_[byte].has_value(); })) return false;
  for (const uint8_t byte : character) tokens.push_back(*byte_tokens_[byte]);
  return true;
}

// Not checked on loading: some byte-level files name an unknown token that they neither have nor need.
TokenId BpeModel::unknown_token() const {
  const std::optional<TokenId> id = vocabulary_.find(*options_.unk_token);
  if (!id) {
    fail("the text needs the unknown token, but tokenizer.json's model.unk_token, {}, is not in its model.vocab",
         quote(*options_.unk_token));
  }
  return *id;
}

}  // namespace yoke
