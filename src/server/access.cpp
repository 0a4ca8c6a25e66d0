#include "server/access.h"

#include <arpa/inet.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>

#include "base/ascii.h"
#include "server/api_error.h"

namespace yoke::server {
namespace {

bool is_listed(const std::vector<std::string>& list, const std::string& name) {
  return std::ranges::any_of(list, [&](const std::string& entry) { return entry == "*" || lower_case(entry) == name; });
}

// Without its port, and the brackets of an IPv6 address.
std::string host_of(const std::string& header) {
  if (header.starts_with('[')) return header.substr(1, header.find(']') - 1);
  return header.substr(0, header.find(':'));
}

bool is_address(const std::string& host) {
  in6_addr address{};
  return inet_pton(AF_INET, host.c_str(), &address) == 1 || inet_pton(AF_INET6, host.c_str(), &address) == 1;
}

// Compares digests, so that the time shows neither where they differ nor how long the key is.
bool is_same_secret(std::string_view one, std::string_view other) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> first{}, second{};
  SHA256(reinterpret_cast<const unsigned char*>(one.data()), one.size(), first.data());
  SHA256(reinterpret_cast<const unsigned char*>(other.data()), other.size(), second.data());
  return CRYPTO_memcmp(first.data(), second.data(), first.size()) == 0;
}

std::string bearer_token(const std::string& authorization) {
  constexpr std::string_view kScheme = "bearer ";
  return lower_case(authorization.substr(0, kScheme.size())) == kScheme ? authorization.substr(kScheme.size()) : "";
}

}  // namespace

bool is_loopback(const std::string& host) {
  return host == "localhost" || host == "::1" || (host.starts_with("127.") && is_address(host));
}

void Access::check_source(const HttpRequest& request) const {
  const std::string authority = lower_case(request.header("host")), host = host_of(authority);
  if (!host.empty() && host != "localhost" && !is_address(host) && !is_listed(hosts, host)) {
    throw ApiError(403, "host_not_allowed",
                   fmt::format("the request is for the host '{:.100}'; use the server's address, or start it with "
                               "that name in --allowed-hosts",
                               host));
  }
  const std::string origin = lower_case(request.header("origin"));
  if (!origin.empty() && origin != "http://" + authority && !is_listed(origins, origin)) {
    throw ApiError(403, "origin_not_allowed",
                   fmt::format("the request comes from a page of '{:.100}'; start the server with that origin in "
                               "--allowed-origins",
                               origin));
  }
}

void Access::check_key(const HttpRequest& request) const {
  if (api_key.empty()) return;
  const bool is_bearer = is_same_secret(bearer_token(request.header("authorization")), api_key);
  if (is_same_secret(request.header("x-api-key"), api_key) || is_bearer) return;
  throw ApiError(
      401, "invalid_api_key",
      "the API key is missing or wrong; send the server's as 'Authorization: Bearer KEY' or 'x-api-key: KEY'");
}

HttpHeaders Access::cross_origin_headers(const HttpRequest& request) const {
  const std::string origin = request.header("origin");
  if (origin.empty() || !is_listed(origins, lower_case(origin))) return {};
  HttpHeaders headers = {{"Access-Control-Allow-Origin", origin}, {"Vary", "Origin"}};
  if (request.method == "OPTIONS") {
    headers["Access-Control-Allow-Methods"] = "GET, POST";
    headers["Access-Control-Allow-Headers"] = request.header("access-control-request-headers");
    headers["Access-Control-Max-Age"] = "600";
  }
  return headers;
}

}  // namespace yoke::server
