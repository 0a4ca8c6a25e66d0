#include "base/utf8.h"

#include <cstdint>

#include "base/error.h"

namespace yoke {

Utf8Character decode_utf8(std::string_view text) {
  using enum Utf8Character::State;
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {valid, lead, 1};
  if (lead < 0xC2 || lead > 0xF4) return {invalid, 0xFFFD, 1};
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t code_point = lead & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i, low = 0x80, high = 0xBF) {
    if (i == text.size()) return {incomplete, 0xFFFD, i};
    const auto next = static_cast<uint8_t>(text[i]);
    if (next < low || next > high) return {invalid, 0xFFFD, i};
    code_point = code_point << 6 | (next & 0x3FU);
  }
  return {valid, code_point, length};
}

void append_utf8(std::string& text, char32_t code_point) {
  if (code_point < 0x80) return text.push_back(static_cast<char>(code_point));
  const int tail = code_point < 0x800 ? 1 : code_point < 0x10000 ? 2 : 3;
  text.push_back(static_cast<char>(0xFF80U >> tail | code_point >> (6 * tail)));
  for (int i = tail - 1; i >= 0; --i) text.push_back(static_cast<char>(0x80 | (code_point >> (6 * i) & 0x3F)));
}

size_t find_invalid_utf8(std::string_view text) {
  for (size_t offset = 0; offset < text.size();) {
    const Utf8Character character = decode_utf8(text.substr(offset));
    if (character.state != Utf8Character::State::valid) return offset;
    offset += character.bytes;
  }
  return std::string_view::npos;
}

void require_utf8(std::string_view text, std::string_view source) {
  if (const size_t offset = find_invalid_utf8(text); offset != std::string_view::npos) {
    fail("{} is not UTF-8 text: found byte 0x{:02X} at offset {}; save it as UTF-8", source,
         static_cast<uint8_t>(text[offset]), offset);
  }
}

}  // namespace yoke
