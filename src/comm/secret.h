// What a rank must know to be let in by another.
#pragma once

#include <array>
#include <cstdint>

namespace yoke {

using Secret = std::array<uint64_t, 2>;

Secret new_secret();

// Takes the same time wherever they differ.
inline bool same_secret(const Secret& one, const Secret& other) {
  return ((one[0] ^ other[0]) | (one[1] ^ other[1])) == 0;
}

}  // namespace yoke
