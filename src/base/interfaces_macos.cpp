#include <net/if.h>
#include <net/route.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/sysctl.h>

#include <array>
#include <cstring>

#include "base/descriptors.h"
#include "base/interface_details.h"

namespace yoke {

void add_device_details(NetworkInterface& interface) {
  const Descriptor socket = open_socket(AF_INET, SOCK_DGRAM);
  ifreq request{};
  interface.name.copy(request.ifr_name, sizeof request.ifr_name - 1);
  if (ioctl(socket.number(), SIOCGIFMTU, &request) == 0) interface.mtu = request.ifr_mtu;
  if (ioctl(socket.number(), SIOCGIFFUNCTIONALTYPE, &request) != 0) return;
  const uint32_t type = request.ifr_ifru.ifru_functional_type;
  interface.is_wireless = type == IFRTYPE_FUNCTIONAL_WIFI_INFRA || type == IFRTYPE_FUNCTIONAL_WIFI_AWDL;
}

bool has_default_route(const std::string& interface) {
  std::array<int, 6> query = {CTL_NET, PF_ROUTE, 0, AF_INET, NET_RT_FLAGS, RTF_GATEWAY};
  size_t bytes = 0;
  sysctl(query.data(), query.size(), nullptr, &bytes, nullptr, 0);
  std::vector<char> table(bytes *= 2);  // It may grow meanwhile.
  if (sysctl(query.data(), query.size(), table.data(), &bytes, nullptr, 0) != 0) return false;
  struct {
    rt_msghdr heading;
    sockaddr_in destination;
  } route{};
  for (size_t at = 0; at + sizeof route <= bytes; at += route.heading.rtm_msglen) {
    std::memcpy(&route, &table[at], sizeof route);
    if (route.destination.sin_addr.s_addr == INADDR_ANY && route.heading.rtm_index == if_nametoindex(interface.c_str()))
      return true;
  }
  return false;
}

bool is_tunnel(const std::string& interface) {
  return interface.starts_with("utun") || interface.starts_with("ipsec") || interface.starts_with("ppp");
}

// Thunderbolt's RDMA devices have no reliable connections, and only MLX's jaccl uses them.
std::vector<RdmaPort> active_rdma_ports() { return {}; }

std::string namespace_identity() { return ""; }

}  // namespace yoke
