#include "base/interfaces.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <unistd.h>

#include <bit>
#include <memory>

#include "base/error.h"
#include "base/file.h"
#include "base/interface_details.h"
#include "base/platform.h"

namespace yoke {
namespace {

uint32_t number_of(const sockaddr* address) {
  return ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr);
}

std::string dotted(uint32_t number) {
  return fmt::format("{}.{}.{}.{}", number >> 24, number >> 16 & 255, number >> 8 & 255, number & 255);
}

NetworkInterface describe(const ifaddrs& entry) {
  const std::string_view label = entry.ifa_name;
  const uint32_t address = number_of(entry.ifa_addr), mask = number_of(entry.ifa_netmask);
  NetworkInterface found{.name = std::string(label.substr(0, label.find(':'))),  // An alias is "eth0:1".
                         .address = dotted(address),
                         .prefix = static_cast<uint32_t>(std::popcount(mask)),
                         .is_loopback = (entry.ifa_flags & IFF_LOOPBACK) != 0};
  // `ip address add` records no broadcast address unless told to, yet the subnet has one.
  if ((entry.ifa_flags & IFF_BROADCAST) != 0 && found.prefix < 31) found.broadcast = dotted(address | ~mask);
  add_device_details(found);
  return found;
}

}  // namespace

bool NetworkInterface::subnet_holds(const std::string& other_address) const {
  in_addr own{}, other{};
  if (inet_pton(AF_INET, address.c_str(), &own) != 1 || inet_pton(AF_INET, other_address.c_str(), &other) != 1) {
    return false;
  }
  return static_cast<uint32_t>(std::countl_zero(ntohl(own.s_addr ^ other.s_addr))) >= prefix;
}

std::vector<NetworkInterface> network_interfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) fail("cannot list the network interfaces: {}", system_error_text());
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);

  std::vector<NetworkInterface> found;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
    if ((entry->ifa_flags & IFF_UP) != 0 && (entry->ifa_flags & IFF_RUNNING) != 0) found.push_back(describe(*entry));
  }
  return found;
}

std::string host_identity() { return fmt::format("{}{}/{}", machine_id(), namespace_identity(), geteuid()); }

}  // namespace yoke
