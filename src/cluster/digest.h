#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "base/wire.h"

namespace yoke {

using Digest = std::array<uint8_t, 32>;

Digest sha256(std::initializer_list<std::string_view> pieces);
inline Digest sha256(std::string_view bytes) { return sha256(std::initializer_list<std::string_view>{bytes}); }
std::string to_hex(const Digest& digest);

std::string to_wire(const auto&... values) {
  std::string bytes;
  wire::Writer{bytes}(values...);
  return bytes;
}

Digest digest_of(const auto&... values) { return sha256(to_wire(values...)); }

}  // namespace yoke
