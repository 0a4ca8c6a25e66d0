// The devices through which a rank can be reached.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "comm/group.h"
#include "comm/secret.h"

namespace yoke {

// Shared memory, one address of a network interface, or one port of an RDMA device.
struct Port {
  Transport transport = Transport::shm;
  std::string device;     // As UCX names it.
  std::string interface;  // The network interface beneath. Shared memory and InfiniBand have none.
  std::string address;    // IPv4, or empty.
  uint32_t prefix = 32;
  bool is_hinted = false;
  bool is_general = false;  // Wireless, a tunnel, or the way to the rest of the world.
  bool is_tunnel = false;   // Such as a VPN.

  // Where probes are answered, or 0. A caller says `knock` and is told `answer`.
  uint16_t door = 0;
  Secret knock{}, answer{};

  void fields(auto& visit) {
    visit(transport, device, interface, address, prefix, is_hinted, is_general, is_tunnel, door, knock, answer);
  }
};

// A rank's first port serves the ranks of its own machine. Only a group that spans machines has more.
inline constexpr size_t kLocalPort = 0;
inline constexpr const char* kLoopbackAddress = "127.0.0.1";

// What the cables of this build run on, "UCX" or "plain sockets", and whether that has a transport.
std::string_view cable_library();
bool has_transport(Transport transport);

// Adds a notice for hints that match nothing. Throws if RDMA is demanded and absent.
std::vector<Port> find_ports(const GroupOptions& options, std::vector<std::string>& notices);

// Whether a TCP port's interface has lost its carrier or gone away.
bool is_unplugged(const Port& port);

std::string_view transport_text(Transport transport);
// Such as "10.0.0.1 (eth0)".
std::string describe(const Port& port);

}  // namespace yoke
