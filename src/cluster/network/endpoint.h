#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace yoke {

// Of a node's control channel by default, and always of discovery.
inline constexpr uint16_t kNodePort = 7720;

struct Endpoint {
  std::string host;  // A name, or an IPv4 or IPv6 address.
  uint16_t port = kNodePort;

  void fields(auto& visit) { visit(host, port); }
  bool is_loopback() const { return host.starts_with("127.") || host == "::1" || host.starts_with("::ffff:127."); }
  auto operator<=>(const Endpoint&) const = default;
};

// The way to a node: the nodes that pass the connection on, if there is no direct link, and then the node itself.
using Route = std::vector<Endpoint>;

// Reads HOST, HOST:PORT, an IPv6 address or [ADDRESS]:PORT. Throws UsageError.
Endpoint parse_endpoint(std::string_view text);
std::string format_endpoint(const Endpoint& endpoint);
std::string format_route(const Route& route);

}  // namespace yoke
