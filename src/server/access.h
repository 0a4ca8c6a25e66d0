// Who may use the server. Any web page can make a browser send requests to the loopback, directly or through a name
// that it points there, so the Origin and Host headers are checked even when nobody else can connect.
#pragma once

#include <string>
#include <vector>

#include "server/http.h"

namespace yoke::server {

struct Access {
  std::string api_key;               // Empty if none is needed.
  std::vector<std::string> origins;  // Such as http://localhost:3000, besides the server's own; * for all.
  std::vector<std::string> hosts;    // Names besides localhost; * for all. Addresses need no leave.

  // These throw an ApiError.
  void check_source(const HttpRequest& request) const;
  void check_key(const HttpRequest& request) const;

  // What lets a page of an allowed origin read the response.
  HttpHeaders cross_origin_headers(const HttpRequest& request) const;
};

bool is_loopback(const std::string& host);

}  // namespace yoke::server
