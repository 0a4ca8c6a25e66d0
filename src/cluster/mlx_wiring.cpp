#include "cluster/mlx_wiring.h"

#include <algorithm>

namespace yoke {
namespace {

// jaccl's buffers are sized for these.
constexpr size_t kLargestMesh = 8, kMostRingCables = 4;

size_t before(size_t rank, MlxOffers offers) { return (rank + offers.size() - 1) % offers.size(); }

std::span<const LinkPath> cables_between(MlxOffers offers, size_t rank, size_t peer) {
  const auto link = std::ranges::find(offers[rank].links, peer, &PeerLink::peer);
  return link == offers[rank].links.end() ? std::span<const LinkPath>() : link->cables;
}

bool stays_on_machine(const LinkPath& cable) {
  return cable.transport == "shm" || (!cable.local_address.empty() && cable.local_address == cable.remote_address);
}

JacclDevices no_devices(MlxOffers offers) { return {offers.size(), JacclDevices::value_type(offers.size())}; }

JacclDevices listed_devices(MlxOffers offers) {
  JacclDevices devices = no_devices(offers);
  for (size_t rank = 0; rank < offers.size(); ++rank) {
    for (size_t peer = 0; peer < offers.size(); ++peer) {
      const size_t column = offers[peer].listed_rank;
      if (peer != rank && !offers[peer].listed_devices.empty() && column < offers[rank].listed_devices.size()) {
        devices[rank][peer] = offers[rank].listed_devices[column];
      }
    }
  }
  return devices;
}

// macOS names the RDMA device of Thunderbolt interface en2 rdma_en2.
JacclDevices found_devices(MlxOffers offers) {
  JacclDevices devices = no_devices(offers);
  for (size_t rank = 0; rank < offers.size(); ++rank) {
    for (size_t peer = rank + 1; peer < offers.size(); ++peer) {
      for (const LinkPath& cable : cables_between(offers, rank, peer)) {
        const std::string near = "rdma_" + cable.local_device, far = "rdma_" + cable.remote_device;
        if (std::ranges::count(offers[rank].rdma_devices, near) == 0) continue;
        if (std::ranges::count(offers[peer].rdma_devices, far) == 0) continue;
        devices[rank][peer].push_back(near);
        devices[peer][rank].push_back(far);
      }
    }
  }
  return devices;
}

bool is_mesh(const JacclDevices& devices) {
  const auto lacks_only_itself = [](const auto& row) {
    return std::ranges::count(row, std::vector<std::string>()) == 1;
  };
  return devices.size() <= kLargestMesh && std::ranges::all_of(devices, lacks_only_itself);
}

// jaccl wants as many cables on every hop.
JacclDevices as_ring(const JacclDevices& devices, MlxOffers offers) {
  size_t cables = kMostRingCables;
  for (size_t rank = 0; rank < offers.size(); ++rank) {
    const size_t peer = before(rank, offers);
    cables = std::min({cables, devices[rank][peer].size(), devices[peer][rank].size()});
    if (cables == 0) fail("no RDMA devices join nodes {} and {}", peer, rank);
  }
  JacclDevices ring = no_devices(offers);
  for (size_t rank = 0; rank < offers.size(); ++rank) {
    for (const size_t peer : {before(rank, offers), (rank + 1) % offers.size()}) {
      ring[rank][peer] = devices[rank][peer];
      ring[rank][peer].resize(cables);
    }
  }
  return ring;
}

}  // namespace

void require_mlx_layout(MlxOffers offers) {
  for (size_t rank = 0; rank < offers.size(); ++rank) {
    if (!offers[rank].is_mlx) fail("node {} runs on another device", rank);
    if (offers[rank].team_size != 1 && offers[rank].team_size != offers.size()) {
      fail("a pipeline of tensor-parallel stages needs subgroups, which MLX cannot form");
    }
  }
}

JacclWiring wire_jaccl(MlxOffers offers, bool prefers_ring) {
  if (const auto lacking = std::ranges::find(offers, false, &MlxOffer::has_jaccl); lacking != offers.end()) {
    fail("node {} has no jaccl, which needs macOS 26.2 or later", lacking - offers.begin());
  }
  JacclDevices devices = offers[0].listed_devices.empty() ? found_devices(offers) : listed_devices(offers);
  if (!prefers_ring && is_mesh(devices)) return {std::move(devices), false};
  return {as_ring(devices, offers), true};
}

RingAddresses listed_ring(MlxOffers offers) {
  RingAddresses addresses;
  for (size_t rank = 0; rank < offers.size(); ++rank) {
    const MlxOffer& own = offers[rank];
    // The addresses of a Thunderbolt ring face only the host before, in the file's order.
    if (own.listed_addresses.empty() ||
        (offers[before(rank, offers)].listed_rank + 1) % own.listed_size != own.listed_rank) {
      fail("the nodes are not the hostfile's, in its order");
    }
    if (own.listed_addresses.size() != offers[0].listed_addresses.size()) {
      fail("node 0 has {} and node {} has {}, and MLX wants as many for each", offers[0].listed_addresses.size(), rank,
           own.listed_addresses.size());
    }
    addresses.push_back(own.listed_addresses);
  }
  return addresses;
}

RingAddresses found_ring(MlxOffers offers) {
  RingAddresses addresses(offers.size());
  size_t connections = 0;
  for (size_t rank = 0; rank < offers.size(); ++rank) {
    for (const LinkPath& cable : cables_between(offers, rank, before(rank, offers))) {
      const std::string address = stays_on_machine(cable) ? "127.0.0.1" : cable.local_address;
      if (!address.empty()) addresses[rank].push_back(address);
    }
    if (addresses[rank].empty()) fail("nodes {} and {} have no direct IP link", before(rank, offers), rank);
    connections = std::max(connections, addresses[rank].size());
  }
  // MLX wants as many connections on every hop, so a hop with fewer cables shares them out.
  for (std::vector<std::string>& row : addresses) {
    for (size_t i = 0; row.size() < connections; ++i) row.push_back(row[i]);
  }
  return addresses;
}

bool share_a_machine(MlxOffers offers) {
  return std::ranges::all_of(
      offers[0].links, [](const PeerLink& link) { return !link.cables.empty() && stays_on_machine(link.cables[0]); });
}

}  // namespace yoke
