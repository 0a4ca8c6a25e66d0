#include <fmt/format.h>
#include <net/if.h>
#include <net/if_arp.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/interface_details.h"

namespace yoke {
namespace {

template <class Value>
Value read_word(const std::filesystem::path& path) {
  Value value{};
  std::ifstream(path) >> value;
  return value;
}

}  // namespace

void add_device_details(NetworkInterface& interface) {
  const std::filesystem::path folder = std::filesystem::path("/sys/class/net") / interface.name;
  std::error_code unreadable;
  interface.mtu = read_word<uint32_t>(folder / "mtu");
  interface.bytes_per_s = std::max(0.0, read_word<double>(folder / "speed") * 1e6 / 8);  // Mbit/s there, or -1.
  interface.is_wireless = exists(folder / "wireless", unreadable) || exists(folder / "phy80211", unreadable);
}

bool has_default_route(const std::string& interface) {
  std::ifstream table("/proc/self/net/route");
  for (std::string line; std::getline(table, line);) {
    std::string device, destination;
    std::istringstream(line) >> device >> destination;
    if (device == interface && destination == "00000000") return true;
  }
  return false;
}

bool is_tunnel(const std::string& interface) {
  const std::filesystem::path folder = std::filesystem::path("/sys/class/net") / interface;
  int hardware = ARPHRD_ETHER;
  std::ifstream(folder / "type") >> hardware;
  std::error_code unreadable;
  // A TAP device passes for Ethernet.
  return (hardware != ARPHRD_ETHER && hardware != ARPHRD_INFINIBAND) || exists(folder / "tun_flags", unreadable);
}

std::vector<RdmaPort> active_rdma_ports() {
  std::vector<RdmaPort> found;
  std::error_code absent;
  for (const auto& device : std::filesystem::directory_iterator("/sys/class/infiniband", absent)) {
    for (const auto& entry : std::filesystem::directory_iterator(device.path() / "ports", absent)) {
      const std::filesystem::path& port = entry.path();
      if (read_word<std::string>(port / "state") != "4:") continue;  // "4: ACTIVE"
      const bool is_roce = read_word<std::string>(port / "link_layer") == "Ethernet";
      const std::string interface = is_roce ? read_word<std::string>(port / "gid_attrs/ndevs/0") : "";
      // A device can be listed although its interface belongs to another network namespace.
      if (is_roce && if_nametoindex(interface.c_str()) == 0) continue;
      found.push_back({fmt::format("{}:{}", device.path().filename().string(), port.filename().string()), interface});
    }
  }
  std::ranges::sort(found, {}, &RdmaPort::name);
  return found;
}

std::string namespace_identity() {
  std::string identity;
  for (const char* kind : {"net", "ipc", "pid"}) {
    std::error_code unreadable;
    identity += fmt::format("/{}", read_symlink(std::filesystem::path("/proc/self/ns") / kind, unreadable).string());
  }
  return identity;
}

}  // namespace yoke
