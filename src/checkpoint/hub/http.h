// GET requests, with redirects, proxies and the system's certificates.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "base/error.h"
#include "checkpoint/hub/url.h"

namespace yoke::hub {

// A failure that another try may not meet: no connection, a dropped one, silence, or a busy server.
class NetworkError : public Error {
 public:
  using Error::Error;
};

struct Request {
  Url url;
  std::string token;     // Sent only to the origin of `url`, wherever redirects lead.
  uint64_t offset = 0;   // The first byte wanted. A server may send the whole body all the same.
  double timeout_s = 0;  // The longest silence to wait through.
};

struct Response {
  Url url;  // After redirects.
  int status = 0;
  // The value of a header with its percent escapes decoded, or "".
  std::function<std::string(const std::string& name)> header;
  // Reads more of the body and returns the count of bytes, which is 0 at its end.
  std::function<size_t(std::span<char> buffer)> read;
};

// Calls `receive` once, with the answer that follows any redirects. A busy or failing server is a NetworkError.
void http_get(const Request& request, const std::function<void(const Response&)>& receive);

// Sleeps for longer after each failure in a row.
void pause_after_failures(int failures);

}  // namespace yoke::hub
