// TCP sockets that do not block, are not inherited, and send short messages at once.
#pragma once

#include <chrono>

#include "base/error.h"
#include "base/file.h"
#include "cluster/network/endpoint.h"

namespace yoke {

// No path leads to a machine from here, though one may from elsewhere.
class Unreachable : public Error {
 public:
  using Error::Error;
};

inline constexpr std::chrono::milliseconds kTimeToConnect{4000};

Descriptor listen_on(const Endpoint& endpoint);
// No descriptor if nobody is waiting.
Descriptor accept_from(const Descriptor& listener);
// Tries each address of the host for `patience`.
Descriptor connect_to(const Endpoint& endpoint, std::chrono::milliseconds patience);

Endpoint own_end(const Descriptor& socket);
Endpoint other_end(const Descriptor& socket);

// Passes bytes both ways until both have ended, or one is at a standstill for `patience`.
void join_sockets(const Descriptor& first, const Descriptor& second, std::chrono::milliseconds patience);

}  // namespace yoke
