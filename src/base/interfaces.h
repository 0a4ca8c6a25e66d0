// This machine's network interfaces.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace yoke {

// One IPv4 address of a device. A device with several addresses appears once for each.
struct NetworkInterface {
  std::string name;
  std::string address;    // Dotted, as is `broadcast`.
  std::string broadcast;  // Empty where the device has none, as on the loopback and on tunnels.
  uint32_t prefix = 32;   // The bits of the address that name its subnet.
  uint32_t mtu = 0;
  double bytes_per_s = 0;  // As its driver reports, or 0. Virtual devices make this up.
  bool is_wireless = false, is_loopback = false;

  bool subnet_holds(const std::string& other_address) const;

  void fields(auto& visit) { visit(name, address, broadcast, prefix, mtu, bytes_per_s, is_wireless, is_loopback); }
};

// Those that are up and have a carrier, the loopback included, in the system's order.
std::vector<NetworkInterface> network_interfaces();

bool has_default_route(const std::string& interface);
// Such as a VPN.
bool is_tunnel(const std::string& interface);

struct RdmaPort {
  std::string name;       // The device and the number of its port, as "mlx5_0:1".
  std::string interface;  // The one that RoCE runs over. Empty for InfiniBand.
};
std::vector<RdmaPort> active_rdma_ports();

// Equal for two processes only if they run on one machine and see the same interfaces and shared memory.
std::string host_identity();

}  // namespace yoke
