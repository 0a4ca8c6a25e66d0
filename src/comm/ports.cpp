#include "comm/ports.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/interfaces.h"

namespace yoke {
namespace {

bool answers_to(const Port& port, const std::string& hint) {
  if (hint.empty()) return false;
  return hint == port.address || hint == port.interface || hint == port.device || port.device.starts_with(hint + ":");
}

std::vector<Port> tcp_ports() {
  std::vector<Port> ports;
  for (const NetworkInterface& found : network_interfaces()) {
    if (found.is_loopback) continue;
    const bool tunnels = is_tunnel(found.name);
    ports.push_back({.transport = Transport::tcp,
                     .device = found.name,
                     .interface = found.name,
                     .address = found.address,
                     .prefix = found.prefix,
                     .is_general = found.is_wireless || tunnels || has_default_route(found.name),
                     .is_tunnel = tunnels});
  }
  return ports;
}

std::vector<Port> rdma_ports(const std::vector<Port>& beneath) {
  std::vector<Port> ports;
  for (const RdmaPort& found : active_rdma_ports()) {
    const auto carrier = std::ranges::find(beneath, found.interface, &Port::interface);
    Port& port = ports.emplace_back(carrier == beneath.end() ? Port{.interface = found.interface} : *carrier);
    port.transport = Transport::rdma;
    port.device = found.name;
  }
  return ports;
}

}  // namespace

std::vector<Port> find_ports(const GroupOptions& options, std::vector<std::string>& notices) {
  const bool demands_rdma = options.transport == Transport::rdma;
  if (options.transport != Transport::automatic && !has_transport(options.transport)) {
    fail<UsageError>("the {} transport was asked for, but this build has only TCP; use --transport auto",
                     transport_text(options.transport));
  }
  const bool shares_memory = options.transport != Transport::tcp && has_transport(Transport::shm);
  std::vector<Port> ports = {shares_memory ? Port{Transport::shm, "memory"}
                                           : Port{Transport::tcp, "lo", "lo", kLoopbackAddress, 8}};
  if (options.size == 1 || (!options.spans_machines && !demands_rdma)) return ports;

  const std::vector<Port> tcp = tcp_ports(), rdma = rdma_ports(tcp);
  if (demands_rdma && rdma.empty()) {
    fail(
        "the rdma transport was asked for, but rank {} has no active RDMA device; see what `rdma link` lists there, "
        "or use --transport auto, which falls back to TCP",
        options.rank);
  }
  ports.insert(ports.end(), tcp.begin(), tcp.end());
  ports.insert(ports.end(), rdma.begin(), rdma.end());

  std::vector<std::string> absent;
  for (const std::string& hint : options.hints) {
    bool is_present = hint.empty() || hint.starts_with("127.");
    for (Port& port : ports) {
      if (answers_to(port, hint)) is_present = port.is_hinted = true;
    }
    if (!is_present && std::ranges::count(absent, hint) == 0) absent.push_back(hint);
  }
  if (!absent.empty()) {
    notices.push_back(fmt::format("rank {} has no active device or address {:?}; using {}", options.rank,
                                  fmt::join(absent, " or "),
                                  rdma.empty() ? "TCP over the links that connect" : "the links that connect"));
  }

  if (demands_rdma) {
    const auto devices = std::span(ports).last(rdma.size());
    const auto hinted = std::ranges::find_if(devices, &Port::is_hinted);
    ports[kLocalPort] = hinted != devices.end() ? *hinted : devices.front();
  } else if (options.transport != Transport::automatic) {
    ports.resize(ports.size() - rdma.size());
  }
  if (!options.spans_machines) ports.resize(1);
  return ports;
}

bool is_unplugged(const Port& port) {
  return port.transport == Transport::tcp && port.address != kLoopbackAddress &&
         std::ranges::count(network_interfaces(), port.interface, &NetworkInterface::name) == 0;
}

std::string_view transport_text(Transport transport) {
  constexpr std::array kNames = {"auto", "shm", "tcp", "rdma"};
  return kNames.at(static_cast<size_t>(transport));
}

std::string describe(const Port& port) {
  return port.address.empty() ? port.device : fmt::format("{} ({})", port.address, port.device);
}

}  // namespace yoke
