#include "checkpoint/hub/url.h"

#include <algorithm>
#include <charconv>
#include <cstdint>

#include "base/ascii.h"
#include "base/environment.h"
#include "base/error.h"

namespace yoke::hub {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

bool is_alphanumeric_or(char c, std::string_view others) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || others.find(c) != kNotFound;
}

// Reads "host", "host:port" or "[ipv6]:port" into `url`.
bool parse_host_and_port(std::string_view text, Url& url) {
  url.port = url.secure ? 443 : 80;
  if (const size_t colon = text.rfind(':'); colon != kNotFound && !text.ends_with(']')) {
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data() + colon + 1, end, url.port);
    if (error != std::errc() || stop != end || url.port < 1 || url.port > 65535) return false;
    text = text.substr(0, colon);
  }
  const bool ipv6 = text.starts_with('[') && text.ends_with(']');
  url.host = lower_case(ipv6 ? text.substr(1, text.size() - 2) : text);
  return !url.host.empty() &&
         std::ranges::all_of(url.host, [&](char c) { return is_alphanumeric_or(c, ipv6 ? ".:" : "-._"); });
}

// `list` is NO_PROXY's: "*", or hosts and domains, each with an optional port, between commas.
bool is_exempt(const Url& url, std::string_view list) {
  const std::string dotted_host = '.' + url.host, dotted_host_and_port = fmt::format(".{}:{}", url.host, url.port);
  while (!list.empty()) {
    const size_t length = std::min(list.find(','), list.size());
    std::string entry = lower_case(trim_blanks(list.substr(0, length)));
    list.remove_prefix(std::min(length + 1, list.size()));
    if (entry == "*") return true;
    std::erase_if(entry, [](char c) { return c == '[' || c == ']' || c == '*'; });
    if (entry.empty()) continue;
    if (!entry.starts_with('.')) entry.insert(entry.begin(), '.');
    if (dotted_host.ends_with(entry) || dotted_host_and_port.ends_with(entry)) return true;
  }
  return false;
}

}  // namespace

std::string Url::origin() const {
  return fmt::format("{}://{}{}", secure ? "https" : "http", host.find(':') == kNotFound ? host : '[' + host + ']',
                     port == (secure ? 443 : 80) ? "" : fmt::format(":{}", port));
}

std::optional<Url> Url::resolve(std::string_view reference) const {
  if (reference.empty()) return std::nullopt;
  const size_t separator = reference.find_first_of(":/?#");
  if (separator != kNotFound && reference[separator] == ':') return parse_url(reference);
  if (reference.starts_with("//")) return parse_url(fmt::format("{}:{}", secure ? "https" : "http", reference));
  const std::string path = target.substr(0, target.find('?'));
  const size_t kept = reference[0] == '/' ? 0 : reference[0] == '?' ? path.size() : path.rfind('/') + 1;
  return parse_url(fmt::format("{}{}{}", origin(), path.substr(0, kept), reference));
}

std::optional<Url> parse_url(std::string_view text) {
  const size_t scheme_end = text.find("://");
  const std::string scheme = lower_case(text.substr(0, scheme_end));
  if (scheme_end == kNotFound || (scheme != "http" && scheme != "https")) return std::nullopt;
  text.remove_prefix(scheme_end + 3);
  text = text.substr(0, text.find('#'));

  Url url{.secure = scheme == "https"};
  std::string_view authority = text.substr(0, text.find_first_of("/?"));
  text.remove_prefix(authority.size());
  if (const size_t at = authority.rfind('@'); at != kNotFound) {
    url.credentials = percent_decoded(authority.substr(0, at));
    authority.remove_prefix(at + 1);
  }
  if (!parse_host_and_port(authority, url)) return std::nullopt;
  // What is legal stays byte for byte, because storage servers sign their addresses.
  url.target = (text.starts_with('/') ? "" : "/") + percent_encode(text, "%/?:@!$&'()*+,;=[]");
  return url;
}

std::string percent_encode(std::string_view text, std::string_view kept) {
  std::string encoded;
  for (const char c : text) {
    if (is_alphanumeric_or(c, "-._~") || kept.find(c) != kNotFound) {
      encoded.push_back(c);
    } else {
      encoded += fmt::format("%{:02X}", static_cast<uint8_t>(c));
    }
  }
  return encoded;
}

std::optional<Url> proxy_for(const Url& url) {
  const std::string address = url.secure ? setting({"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"})
                                         : setting({"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"});
  if (address.empty() || is_exempt(url, setting({"no_proxy", "NO_PROXY"}))) return std::nullopt;
  std::optional<Url> proxy = parse_url(address.find("://") == kNotFound ? "http://" + address : address);
  if (!proxy || proxy->secure) {
    fail(
        "the proxy in {} or ALL_PROXY is not of the form http://[user:password@]host[:port]; SOCKS and https:// "
        "proxies are not supported",
        url.secure ? "HTTPS_PROXY" : "HTTP_PROXY");
  }
  return proxy;
}

}  // namespace yoke::hub
