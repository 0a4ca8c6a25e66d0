// How a rank reaches its peers, as plain data for reports.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace yoke {

// One way between two ranks, seen from one of them.
struct LinkPath {
  std::string transport;  // "shm", "tcp" or "rdma".
  // A device is like "eth0", "mlx5_0:1" or "memory". An address is IPv4, or empty where the device has none.
  std::string local_device, local_address, remote_device, remote_address;
  // Half a round trip, and the rate in one direction. Both ends hold the same figures. They are 0 where nothing was
  // measured: within one machine, and on a path that does not connect. A path without a rival has no rate.
  double latency_s = 0, bytes_per_s = 0;
  std::string why_unused;  // A phrase, such as "no answer". Empty for a path in use.

  void fields(auto& visit) {
    visit(transport, local_device, local_address, remote_device, remote_address, latency_s, bytes_per_s, why_unused);
  }
};

struct PeerLink {
  uint64_t peer = 0;
  // Small messages take the first, and large ones are striped over all. Empty if the peer is reached through relays.
  std::vector<LinkPath> cables;
  std::vector<LinkPath> passed_over;
  std::vector<uint64_t> relays;  // The ranks that pass messages on, from this end to the peer.

  void fields(auto& visit) { visit(peer, cables, passed_over, relays); }
};

}  // namespace yoke
