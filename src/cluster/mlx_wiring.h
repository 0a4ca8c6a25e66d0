// Which of MLX's transports can join a group's ranks, and over which cables. Every rank has all the offers, and so
// comes to the same answers.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "backends/mlx/link_setup.h"

namespace yoke {

// What one rank knows.
struct MlxOffer {
  bool is_mlx = false, has_jaccl = false;
  size_t team_size = 1;
  std::string forced;  // YOKE_MLX_EXCHANGE
  std::vector<PeerLink> links;
  std::vector<std::string> rdma_devices;

  // From a launcher, whose hostfile may hold more ranks than the group, or the same in another order.
  size_t listed_rank = 0, listed_size = 0;
  std::vector<std::string> listed_addresses;             // This rank's row of RingAddresses.
  std::vector<std::vector<std::string>> listed_devices;  // This rank's row of JacclDevices.
  bool is_listed_as_ring = false;                        // Whether jaccl-ring was asked for.

  void fields(auto& visit) {
    visit(is_mlx, has_jaccl, team_size, forced, links, rdma_devices, listed_rank, listed_size, listed_addresses,
          listed_devices, is_listed_as_ring);
  }
};
using MlxOffers = std::span<const MlxOffer>;

// Each of the following either gives its answer or throws an Error whose message is the obstacle, as a phrase.

// That any transport of MLX's could carry this layout.
void require_mlx_layout(MlxOffers offers);

struct JacclWiring {
  JacclDevices devices;
  bool is_ring = false;
};
// Over the launcher's devices or, without those, over the RDMA devices of the cables that the Group found. It is a
// mesh if it can be, unless it `prefers_ring`.
JacclWiring wire_jaccl(MlxOffers offers, bool prefers_ring);

// The launcher's addresses.
RingAddresses listed_ring(MlxOffers offers);
// Over the cables that the Group found. The addresses have no ports yet.
RingAddresses found_ring(MlxOffers offers);

bool share_a_machine(MlxOffers offers);

}  // namespace yoke
