// Byte-level vocabularies spell each byte as one printable character: a space is "Ġ".
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace yoke {

std::string spell_bytes(std::string_view bytes);

// Nothing if `spelling` has a character from outside the alphabet.
std::optional<std::string> unspell_bytes(std::string_view spelling);

// The byte that a spelling such as <0x0A> stands for.
std::optional<char> fallback_byte(std::string_view spelling);

}  // namespace yoke
