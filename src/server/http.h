// The little of HTTP that the server needs. This wraps cpp-httplib, whose header is too slow to include twice.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/clock.h"

namespace yoke::server {

inline constexpr size_t kMaxBodyBytes = size_t{32} << 20;

using HttpHeaders = std::map<std::string, std::string>;

struct HttpRequest {
  std::string method, path, client_address;
  HttpHeaders headers;  // Their names are in lower case.
  std::string body;
  std::function<bool()> client_has_left;

  std::string header(const std::string& name) const;  // Empty if it is absent.
};

// Sends a piece of a body at once. Returns false if the client has left.
using SendBytes = std::function<bool(std::string_view)>;

struct HttpResponse {
  int status = 200;
  std::string content_type = "application/json";
  std::string body;
  HttpHeaders headers;
  // In place of `body`, and called once the headers are sent. If it returns false, the connection is broken off
  // so that the client cannot take what it got for a whole body.
  std::function<bool(const SendBytes&)> stream;
};

// Each call comes on its connection's own thread.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  // May refuse a request before its body is read.
  virtual std::optional<HttpResponse> screen(const HttpRequest& request) = 0;
  virtual HttpResponse answer(HttpRequest request) = 0;
  // For a request that could not be read. `request` has what was understood of it.
  virtual HttpResponse refuse(const HttpRequest& request, int status, const std::string& reason) = 0;
};

class HttpServer {
 public:
  // Throws if the address cannot be had. Port 0 takes a free one. Connections past the limit are closed unanswered.
  HttpServer(const std::string& host, int port, size_t connection_limit, HttpHandler& handler);
  ~HttpServer();

  int port() const;
  // Lets the responses under way end, and closes. Returns false if some client is still connected after `patience`;
  // destruction would wait for it.
  bool close(Seconds patience);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace yoke::server
