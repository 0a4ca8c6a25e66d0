#include "text/tokenizer/byte_alphabet.h"

#include <array>
#include <charconv>
#include <cstdint>

#include "base/utf8.h"

namespace yoke {
namespace {

// A byte that is visible in Latin-1 stands for itself. The 68 others take the code points from U+0100, in order.
struct Alphabet {
  std::array<char32_t, 256> character_of{};
  std::array<std::optional<char>, 256 + 68> byte_of{};

  constexpr Alphabet() {
    char32_t spare = 0x100;
    for (char32_t byte = 0; byte < 256; ++byte) {
      const bool is_visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      character_of[byte] = is_visible ? byte : spare++;
      byte_of[character_of[byte]] = static_cast<char>(byte);
    }
  }
};

constexpr Alphabet kAlphabet;

}  // namespace

std::string spell_bytes(std::string_view bytes) {
  std::string spelling;
  for (const char byte : bytes) append_utf8(spelling, kAlphabet.character_of[static_cast<uint8_t>(byte)]);
  return spelling;
}

std::optional<std::string> unspell_bytes(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const Utf8Character character = decode_utf8(spelling);
    if (character.code_point >= kAlphabet.byte_of.size() || !kAlphabet.byte_of[character.code_point]) return {};
    bytes += *kAlphabet.byte_of[character.code_point];
    spelling.remove_prefix(character.bytes);
  }
  return bytes;
}

std::optional<char> fallback_byte(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace yoke
