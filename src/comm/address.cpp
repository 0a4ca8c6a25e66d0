#include "comm/address.h"

#include <ucs/algorithm/crc.h>

#include <charconv>
#include <cstdint>
#include <sstream>

#include "base/error.h"

namespace yoke {
namespace {

// The number changes whenever addresses, tags or the collectives' messages do.
constexpr std::string_view kProtocol = "yoke-group/1";

}  // namespace

std::string format_address(const Address& address) {
  std::string text =
      fmt::format("{} {} {} {} {} ", kProtocol, address.transport, address.rank, address.size, address.process);
  for (const char byte : address.worker) text += fmt::format("{:02x}", static_cast<uint8_t>(byte));
  // UCX trusts the bytes of an address, so damage must be caught before it sees them.
  return fmt::format("{} {:08x}", text, ucs_crc32(0, text.data(), text.size()));
}

Address parse_address(std::string_view text, size_t rank) {
  std::istringstream fields{std::string(text)};
  std::string protocol;
  fields >> protocol;
  if (protocol != kProtocol) {
    fail("rank {} speaks protocol {:?}, expected {:?}; run the same version of yoke on every node", rank,
         protocol.substr(0, 32), kProtocol);
  }

  Address address;
  std::string digits;
  fields >> address.transport >> address.rank >> address.size >> address.process >> digits;
  for (size_t i = 0; i + 2 <= digits.size(); i += 2) {
    uint8_t byte = 0;
    std::from_chars(&digits[i], &digits[i + 2], byte, 16);
    address.worker.push_back(static_cast<char>(byte));
  }
  if (format_address(address) != text) {
    fail("the address of rank {} is damaged; pass it on exactly as that rank published it", rank);
  }
  return address;
}

}  // namespace yoke
