#include "text/tokenizer/detokenizer.h"

#include "base/utf8.h"
#include "text/tokenizer/byte_alphabet.h"
#include "text/tokenizer/parts.h"

namespace yoke {
namespace {

std::string replacement_characters(size_t count) {
  std::string text;
  for (size_t i = 0; i < count; ++i) append_utf8(text, 0xFFFD);
  return text;
}

}  // namespace

Detokenizer::Detokenizer(Tokenizer tokenizer, Start start)
    : tokenizer_(std::move(tokenizer)),
      awaits_first_token_(start == Start::new_text),
      strippable_(start == Start::new_text ? tokenizer_.parts_->decoder.stripped_count : 0) {}

std::string Detokenizer::push(TokenId token) {
  const std::string_view spelling = tokenizer_.parts_->spelling(token);
  if (spelling.empty()) return {};
  const TokenDecoder& decoder = tokenizer_.parts_->decoder;
  const std::string text = decoder.replace(spelling, std::exchange(awaits_first_token_, false));
  if (decoder.bytes == TokenDecoder::Bytes::alphabet)
    return strip_start(push_bytes(unspell_bytes(text).value_or(text)));
  const std::optional<char> byte = decoder.bytes == TokenDecoder::Bytes::fallback ? fallback_byte(text) : std::nullopt;
  return strip_start(byte ? push_fallback_byte(*byte) : release() + text);
}

std::string Detokenizer::finish() { return strip_start(release()); }

std::string Detokenizer::push_bytes(std::string_view bytes) {
  std::string text;
  std::string_view rest = held_.append(bytes);
  while (!rest.empty()) {
    const Utf8Character character = decode_utf8(rest);
    if (character.state == Utf8Character::State::incomplete) break;
    append_utf8(text, character.code_point);
    rest.remove_prefix(character.bytes);
  }
  held_.erase(0, held_.size() - rest.size());
  return text;
}

std::string Detokenizer::push_fallback_byte(char byte) {
  if (run_is_broken_) return replacement_characters(1);
  held_ += byte;
  const Utf8Character::State state = decode_utf8(std::string_view(held_).substr(whole_bytes_)).state;
  if (state == Utf8Character::State::valid) whole_bytes_ = held_.size();
  if (state != Utf8Character::State::invalid) return {};
  std::string text = release();
  run_is_broken_ = true;
  return text;
}

std::string Detokenizer::release() {
  run_is_broken_ = false;
  std::string held = std::exchange(held_, {});
  if (std::exchange(whole_bytes_, 0) == held.size()) return held;
  return replacement_characters(tokenizer_.parts_->decoder.bytes == TokenDecoder::Bytes::fallback ? held.size() : 1);
}

std::string Detokenizer::strip_start(std::string text) {
  const std::string& character = tokenizer_.parts_->decoder.stripped_character;
  for (; strippable_ > 0 && text.starts_with(character); --strippable_) text.erase(0, character.size());
  if (!text.empty()) strippable_ = 0;
  return text;
}

}  // namespace yoke
