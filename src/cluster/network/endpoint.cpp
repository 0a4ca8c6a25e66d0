#include "cluster/network/endpoint.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"

namespace yoke {

Endpoint parse_endpoint(std::string_view text) {
  std::string_view host = text;
  Endpoint endpoint;
  bool is_valid = true;
  if (std::ranges::count(text, ':') == 1 || text.find("]:") != std::string_view::npos) {
    host = text.substr(0, text.rfind(':'));
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data() + host.size() + 1, end, endpoint.port);
    is_valid = error == std::errc() && stop == end;
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  // A port on its own would be taken for an address, written as one number.
  if (text.find_first_not_of("0123456789") == std::string_view::npos) is_valid = false;
  if (!is_valid || host.empty() || host.find_first_of("[]/@ \t\r\n") != std::string_view::npos) {
    fail<UsageError>("found '{}'; expected HOST or HOST:PORT, such as 10.0.0.2:{}, with a port up to 65535", text,
                     kNodePort);
  }
  endpoint.host = host;
  return endpoint;
}

std::string format_endpoint(const Endpoint& endpoint) {
  if (endpoint.host.find(':') != std::string::npos) return fmt::format("[{}]:{}", endpoint.host, endpoint.port);
  return fmt::format("{}:{}", endpoint.host, endpoint.port);
}

std::string format_route(const Route& route) {
  std::string text;
  for (auto hop = route.rbegin(); hop != route.rend(); ++hop) {
    text += (text.empty() ? "" : " through ") + format_endpoint(*hop);
  }
  return text;
}

}  // namespace yoke
