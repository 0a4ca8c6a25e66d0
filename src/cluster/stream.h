#pragma once

#include <span>
#include <string_view>

#include "base/file.h"

namespace yoke {

// Bytes over a connected socket, as they are. No call waits. One thread may read while another writes.
class Stream {
 public:
  struct Transfer {
    size_t bytes = 0;
    short awaited = 0;  // With no bytes: the events to poll for before trying again, or none if the stream has ended.
  };

  explicit Stream(Descriptor socket);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  virtual ~Stream() = default;

  virtual Transfer read(std::span<char> destination);
  // After a write that moved nothing, the next must be of the same bytes.
  virtual Transfer write(std::string_view bytes);

  // False if none of `events` came in time. A negative time is for ever.
  bool await(short events, int milliseconds) const;
  const Descriptor& socket() const { return socket_; }

 private:
  Descriptor socket_;
};

// Another descriptor of the same socket, which is not one of the standard streams.
Descriptor duplicate(const Descriptor& socket);

}  // namespace yoke
