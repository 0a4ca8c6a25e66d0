// Ids of nine letters and digits, the only ones that Mistral's templates and clients accept.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/hash.h"

namespace yoke {

inline constexpr size_t kShortIdLength = 9;
inline constexpr std::string_view kIdAlphabet = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

inline std::string short_id_from_bits(uint64_t bits) {
  std::string id;
  for (; id.size() < kShortIdLength; bits /= kIdAlphabet.size()) id += kIdAlphabet[bits % kIdAlphabet.size()];
  return id;
}

// An id that is already short stays. Any other always gives the same one, so that a prompt's prefix is stable.
inline std::string shorten_id(std::string_view id) {
  const bool is_short = id.size() == kShortIdLength && id.find_first_not_of(kIdAlphabet) == std::string_view::npos;
  return is_short ? std::string(id) : short_id_from_bits(hash_text(id));
}

}  // namespace yoke
