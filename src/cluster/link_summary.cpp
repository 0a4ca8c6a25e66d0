#include "cluster/link_summary.h"

#include <fmt/ranges.h>

namespace yoke {

std::string format_duration(double seconds) {
  if (seconds < 1e-5) return fmt::format("{:.1f} us", seconds * 1e6);
  if (seconds < 1e-3) return fmt::format("{:.0f} us", seconds * 1e6);
  return seconds < 1 ? fmt::format("{:.2f} ms", seconds * 1e3) : fmt::format("{:.2f} s", seconds);
}

std::string format_link_rate(double bytes_per_second) {
  const double megabits = bytes_per_second * 8 / 1e6;
  return megabits < 1000 ? fmt::format("{:.0f} Mbit/s", megabits) : fmt::format("{:.2f} Gbit/s", megabits / 1000);
}

std::string describe_path(const LinkPath& path) {
  if (path.transport == "shm") return path.transport;
  const auto end = [](const std::string& device, const std::string& address) {
    return address.empty() ? device : device + ' ' + address;
  };
  std::string text = fmt::format("{} {} to {}", path.transport, end(path.local_device, path.local_address),
                                 end(path.remote_device, path.remote_address));
  if (path.bytes_per_s == 0) return text;
  return fmt::format("{} ({}, {})", text, format_duration(path.latency_s), format_link_rate(path.bytes_per_s));
}

std::vector<std::string> summarise_links(std::span<const Joined> ranks) {
  std::vector<std::string> lines;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    for (const PeerLink& link : ranks[rank].links) {
      if (link.peer < rank) continue;
      std::vector<std::string> ways;
      ways.reserve(link.cables.size());
      for (const LinkPath& cable : link.cables) ways.push_back(describe_path(cable));
      if (ways.empty()) ways.push_back(fmt::format("relayed by node {}", fmt::join(link.relays, " and node ")));
      lines.push_back(fmt::format("node {} to node {}: {}", rank, link.peer, fmt::join(ways, " + ")));
    }
  }
  return lines;
}

std::vector<std::string> collect_notices(std::span<const Joined> ranks) {
  std::vector<std::string> lines;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    for (const std::string& notice : ranks[rank].notices) lines.push_back(fmt::format("node {}: {}", rank, notice));
  }
  return lines;
}

}  // namespace yoke
