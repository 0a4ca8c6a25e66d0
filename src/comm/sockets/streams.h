// Messages over a TCP connection, each after its heading.
//
// A connection carries bytes one way only. Closing a socket that has unread bytes discards those that it has yet to
// send, and a rank that leaves must not take its last messages with it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/file.h"
#include "comm/sockets/mailbox.h"

namespace yoke::sockets {

struct Heading {
  uint64_t tag = 0, length = 0;
};

struct Outflow {
  // Sends what the socket takes. Returns whether anything happened.
  bool write();
  // For a socket that poll() finds readable or broken.
  void check();
  // Fails the sends in the queue.
  void end(const char* reason);

  Descriptor socket;
  Message::List queue;
  size_t heading_sent = 0;  // Bytes, of the first in the queue.
  const char* fault = nullptr;
};

struct Inflow {
  // Receives once. Short messages pass through `scratch`, so that many take one call. Returns whether any came.
  bool read(Mailbox& mailbox, std::span<std::byte> scratch);

  Descriptor socket;
  std::array<std::byte, sizeof(Heading)> heading{};
  size_t heading_read = 0;
  Message* current = nullptr;  // Once its heading is whole.
  const char* fault = nullptr;
};

// Of the socket call that has just failed, or null if it only had nothing to do yet. The text is never freed.
const char* socket_fault();

}  // namespace yoke::sockets
