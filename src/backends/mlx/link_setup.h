// Opening MLX's transports. This header names none of MLX's types, so a build without MLX can include it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "comm/group.h"

namespace yoke {

enum class MlxTransport : uint8_t { ring, jaccl, jaccl_ring };

// As mlx.launch spells it.
constexpr std::string_view name_of(MlxTransport transport) {
  return transport == MlxTransport::ring ? "ring" : transport == MlxTransport::jaccl ? "jaccl" : "jaccl-ring";
}

// [rank][connection]: each "address:port" at which a rank accepts the rank before it. The rows are equally long.
using RingAddresses = std::vector<std::vector<std::string>>;
// [rank][peer][cable]: the rank's own RDMA devices that lead to the peer.
using JacclDevices = std::vector<std::vector<std::vector<std::string>>>;

// Only on macOS 26.2 or later.
bool mlx_has_jaccl();
// Where it has: such as "rdma_en2". There are none until RDMA is enabled.
std::vector<std::string> jaccl_device_names();

// These connect this process to the group's other ranks, which call them at the same time, for as long as it lives.
// MLX itself would wait for ever; these throw after some seconds.
void open_mlx_ring(Group& group, const RingAddresses& addresses);
void open_jaccl(Group& group, const JacclDevices& devices, bool prefers_ring);

// The one that was opened.
MlxTransport mlx_transport_in_use();

}  // namespace yoke
