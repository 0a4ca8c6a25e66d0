// What ranks publish to find each other, as one line of ASCII.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace yoke {

struct Address {
  std::string transport;
  size_t rank = 0, size = 0;
  int process = 0;
  std::string worker;  // UCX's opaque bytes.
};

std::string format_address(const Address& address);

// Refuses other protocol versions and damaged text. `rank` is the publisher, for the error message.
Address parse_address(std::string_view text, size_t rank);

}  // namespace yoke
