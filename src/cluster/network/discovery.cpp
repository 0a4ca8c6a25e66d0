#include "cluster/network/discovery.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <optional>
#include <set>

#include "base/clock.h"
#include "base/descriptors.h"
#include "base/interfaces.h"
#include "cluster/network/beacon.h"

namespace yoke {
namespace {

using beacon::Answer;
using beacon::Query;

constexpr std::string_view kEveryAddress = "0.0.0.0";

std::string text_of(in_addr address) {
  std::array<char, INET_ADDRSTRLEN> text{};
  return inet_ntop(AF_INET, &address, text.data(), text.size());
}

sockaddr_in all_hosts() {
  return {.sin_family = AF_INET, .sin_port = htons(kNodePort), .sin_addr = {htonl(INADDR_ALLHOSTS_GROUP)}};
}

Descriptor open_datagram_socket() {
  Descriptor opened = open_socket(AF_INET, SOCK_DGRAM);
  if (opened.number() < 0) fail("cannot open a socket for discovery: {}", system_error_text());
  return opened;
}

// A link that is down loses the datagram, like any other.
void send_signed(const Descriptor& socket, const auto& message, const ClusterKey& key, const sockaddr_in& to) {
  const std::string bytes = beacon::seal(message, key);
  sendto(socket.number(), bytes.data(), bytes.size(), 0, reinterpret_cast<const sockaddr*>(&to), sizeof to);
}

template <class Message>
std::optional<Message> receive_signed(const Descriptor& socket, const ClusterKey& key, sockaddr_in& from) {
  std::array<char, 512> buffer{};
  socklen_t size = sizeof from;
  const ssize_t count =
      recvfrom(socket.number(), buffer.data(), buffer.size(), 0, reinterpret_cast<sockaddr*>(&from), &size);
  if (count < 0) return std::nullopt;
  return beacon::unseal<Message>(std::string_view(buffer.data(), count), key);
}

}  // namespace

std::vector<Sighting> discover_nodes(const ClusterKey& key, double most_seconds) {
  constexpr double kSecondsBetweenQueries = 0.1;
  const Descriptor socket = open_datagram_socket();
  const Query query{random_hexadecimal(16)};
  const std::vector<NetworkInterface> interfaces = network_interfaces();
  std::set<Sighting> found;
  const Clock::time_point start = Clock::now();
  for (double next_query = 0; seconds_since(start) < (found.empty() ? most_seconds : kSecondsToDiscover);) {
    if (seconds_since(start) >= next_query) {
      for (const NetworkInterface& local : interfaces) {
        ip_mreqn link{.imr_ifindex = static_cast<int>(if_nametoindex(local.name.c_str()))};
        inet_pton(AF_INET, local.address.c_str(), &link.imr_address);
        if (setsockopt(socket.number(), IPPROTO_IP, IP_MULTICAST_IF, &link, sizeof link) != 0) continue;
        send_signed(socket, query, key, all_hosts());
      }
      next_query = seconds_since(start) + kSecondsBetweenQueries;
    }
    pollfd readable{socket.number(), POLLIN, 0};
    if (poll(&readable, 1, 20) <= 0) continue;
    sockaddr_in from{};
    std::optional<Answer> answer = receive_signed<Answer>(socket, key, from);
    if (!answer || answer->nonce != query.nonce) continue;
    if (answer->node.endpoint.host == kEveryAddress) answer->node.endpoint.host = text_of(from.sin_addr);
    found.insert(answer->node);
  }
  return {found.begin(), found.end()};
}

std::vector<Endpoint> reachable_endpoints(const Endpoint& listening) {
  if (listening.host != kEveryAddress && listening.host != "::") return {listening};
  std::set<Endpoint> endpoints;
  for (const NetworkInterface& local : network_interfaces()) {
    if (!local.is_loopback) endpoints.insert({local.address, listening.port});
  }
  if (endpoints.empty()) return {{"127.0.0.1", listening.port}};
  return {endpoints.begin(), endpoints.end()};
}

DiscoveryResponder::DiscoveryResponder(Sighting self, ClusterKey key)
    : self_(std::move(self)), key_(std::move(key)), queries_(open_datagram_socket()), answers_(open_datagram_socket()) {
  if (self_.endpoint.host == "::") self_.endpoint.host = kEveryAddress;
  const int on = 1;
  setsockopt(queries_.number(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  // Bound to the group, the socket hears nothing that crossed a router.
  const sockaddr_in group = all_hosts();
  if (bind(queries_.number(), reinterpret_cast<const sockaddr*>(&group), sizeof group) != 0) {
    fail("cannot listen on UDP port {}: {}", kNodePort, system_error_text());
  }
  // Every host is in this group, but macOS passes its datagrams only to sockets that have joined it.
  for (const NetworkInterface& local : network_interfaces()) {
    const ip_mreq membership{group.sin_addr, {inet_addr(local.address.c_str())}};
    setsockopt(queries_.number(), IPPROTO_IP, IP_ADD_MEMBERSHIP, &membership, sizeof membership);
  }
}

void DiscoveryResponder::answer() {
  sockaddr_in from{};
  const std::optional<Query> query = receive_signed<Query>(queries_, key_, from);
  if (!query || (self_.endpoint.is_loopback() && !Endpoint{text_of(from.sin_addr)}.is_loopback())) return;
  send_signed(answers_, Answer{query->nonce, self_}, key_, from);
}

}  // namespace yoke
