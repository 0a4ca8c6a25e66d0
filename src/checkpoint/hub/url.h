#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace yoke::hub {

// An http or https address.
struct Url {
  bool secure = false;
  std::string credentials;  // "user:password", decoded; empty without any.
  std::string host;         // In lower case. An IPv6 address has no brackets.
  int port = 0;
  std::string target;  // The path and query, still encoded. Starts with a slash.

  // Such as "https://host:8443". Messages show only this, as the rest of an address may hold secrets.
  std::string origin() const;
  // Where a reference from this address leads, such as that of a redirect.
  std::optional<Url> resolve(std::string_view reference) const;
};

std::optional<Url> parse_url(std::string_view text);

// Escapes all but letters, digits, "-._~" and the characters of `kept`.
std::string percent_encode(std::string_view text, std::string_view kept = "");

// The proxy that HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY choose, under upper-case or lower-case names.
std::optional<Url> proxy_for(const Url& url);

}  // namespace yoke::hub
