// Hashes for seeded noise. They are the same on every machine, and not cryptographic.
#pragma once

#include <cstdint>
#include <string_view>

namespace yoke {

// Number `index` of the SplitMix64 stream that begins at `key`.
constexpr uint64_t random_bits(uint64_t key, uint64_t index) {
  uint64_t bits = key + (index + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

constexpr uint64_t hash_text(std::string_view text) {
  uint64_t hash = 0;
  for (const char c : text) hash = random_bits(hash, static_cast<unsigned char>(c));
  return hash;
}

}  // namespace yoke
