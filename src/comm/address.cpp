#include "comm/address.h"

#include <charconv>
#include <cstdint>

#include "base/error.h"
#include "base/hash.h"

namespace yoke {
namespace {

// The number changes whenever addresses, probes, headings, tags or the collectives' messages do.
constexpr std::string_view kProtocol = "yoke-group/4";

std::string format_bytes(std::string_view bytes) {
  std::string text = fmt::format("{} ", kProtocol);
  for (const char byte : bytes) text += fmt::format("{:02x}", static_cast<uint8_t>(byte));
  // UCX trusts the bytes of an address, so damage must be caught before it sees them.
  return fmt::format("{} {:08x}", text, static_cast<uint32_t>(hash_text(text)));
}

}  // namespace

std::string format_address(const Address& address) { return format_bytes(to_bytes(address)); }

Address parse_address(std::string_view text, size_t rank) {
  const std::string_view protocol = text.substr(0, text.find(' '));
  if (protocol != kProtocol) {
    fail("rank {} speaks protocol {:?}, expected {:?}; run the same version of yoke on every node", rank,
         protocol.substr(0, 32), kProtocol);
  }

  std::string bytes;
  for (size_t i = kProtocol.size() + 1; i + 2 < text.size() && text[i] != ' '; i += 2) {
    uint8_t byte = 0;
    std::from_chars(&text[i], &text[i + 2], byte, 16);
    bytes.push_back(static_cast<char>(byte));
  }
  if (format_bytes(bytes) != text) {
    fail("the address of rank {} is damaged; pass it on exactly as that rank published it", rank);
  }
  return from_bytes<Address>(bytes);
}

}  // namespace yoke
