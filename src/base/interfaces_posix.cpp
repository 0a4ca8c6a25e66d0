// POSIX tells nothing about an interface but its addresses.
#include "base/interface_details.h"

namespace yoke {

void add_device_details(NetworkInterface& /*interface*/) {}

bool has_default_route(const std::string& /*interface*/) { return false; }

bool is_tunnel(const std::string& /*interface*/) { return false; }

std::vector<RdmaPort> active_rdma_ports() { return {}; }

std::string namespace_identity() { return ""; }

}  // namespace yoke
