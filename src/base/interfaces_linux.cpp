#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <filesystem>
#include <fstream>
#include <memory>
#include <sstream>

#include "base/error.h"
#include "base/file.h"
#include "base/interfaces.h"

namespace yoke {
namespace {

uint32_t number_of(const sockaddr* address) {
  return ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr);
}

std::string dotted(uint32_t number) {
  return fmt::format("{}.{}.{}.{}", number >> 24, number >> 16 & 255, number >> 8 & 255, number & 255);
}

template <class Value>
Value read_word(const std::filesystem::path& path) {
  Value value{};
  std::ifstream(path) >> value;
  return value;
}

NetworkInterface describe(const ifaddrs& entry) {
  const std::string_view label = entry.ifa_name;
  const uint32_t address = number_of(entry.ifa_addr), mask = number_of(entry.ifa_netmask);
  NetworkInterface found{.name = std::string(label.substr(0, label.find(':'))),  // An alias is "eth0:1".
                         .address = dotted(address),
                         .prefix = static_cast<uint32_t>(std::popcount(mask)),
                         .is_loopback = (entry.ifa_flags & IFF_LOOPBACK) != 0};
  // `ip address add` records no broadcast address unless told to, yet the subnet has one.
  if ((entry.ifa_flags & IFF_BROADCAST) != 0 && found.prefix < 31) found.broadcast = dotted(address | ~mask);

  const std::filesystem::path folder = std::filesystem::path("/sys/class/net") / found.name;
  std::error_code unreadable;
  found.mtu = read_word<uint32_t>(folder / "mtu");
  found.bytes_per_s = std::max(0.0, read_word<double>(folder / "speed") * 1e6 / 8);  // Mbit/s there, or -1.
  found.is_wireless = exists(folder / "wireless", unreadable) || exists(folder / "phy80211", unreadable);
  return found;
}

}  // namespace

bool NetworkInterface::subnet_holds(const std::string& other_address) const {
  in_addr own{}, other{};
  if (inet_pton(AF_INET, address.c_str(), &own) != 1 || inet_pton(AF_INET, other_address.c_str(), &other) != 1) {
    return false;
  }
  return static_cast<uint32_t>(std::countl_zero(ntohl(own.s_addr ^ other.s_addr))) >= prefix;
}

std::vector<NetworkInterface> network_interfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) fail("cannot list the network interfaces: {}", system_error_text());
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);

  std::vector<NetworkInterface> found;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
    if ((entry->ifa_flags & IFF_UP) != 0 && (entry->ifa_flags & IFF_RUNNING) != 0) found.push_back(describe(*entry));
  }
  return found;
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

std::string host_identity() {
  // Clones of a virtual machine share a machine id, but each boot draws its own.
  auto identity = read_word<std::string>("/proc/sys/kernel/random/boot_id");
  if (identity.empty()) {
    std::array<char, 256> name{};
    gethostname(name.data(), name.size() - 1);
    identity = name.data();
  }
  for (const char* kind : {"net", "ipc", "pid"}) {
    std::error_code unreadable;
    identity += fmt::format("/{}", read_symlink(std::filesystem::path("/proc/self/ns") / kind, unreadable).string());
  }
  return fmt::format("{}/{}", identity, geteuid());
}

}  // namespace yoke
