// What ranks publish to find each other, as one line of ASCII.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "base/wire.h"
#include "comm/ports.h"

namespace yoke {

struct Address {
  Transport transport = Transport::automatic;
  bool spans_machines = false;
  uint64_t rank = 0, size = 0;
  std::string host;  // Ranks with the same one can share memory.
  int32_t process = 0;
  std::vector<Port> ports;
  std::string worker;  // The opaque bytes of the local port's cable. Ranks that span machines exchange theirs later.
  std::string library{cable_library()};

  void fields(auto& visit) { visit(transport, spans_machines, rank, size, host, process, ports, worker, library); }
};

std::string format_address(const Address& address);

// Refuses other protocol versions and damaged text. `rank` is the publisher, for the error message.
Address parse_address(std::string_view text, size_t rank);

std::string to_bytes(const auto& value) {
  std::string bytes;
  wire::Writer{bytes}(value);
  return bytes;
}

template <class Value>
Value from_bytes(std::string_view bytes) {
  Value value{};
  wire::Reader reader(bytes);
  reader(value);
  reader.expect_end();
  return value;
}

}  // namespace yoke
