// The possible direct links between ranks. Every rank works out the same list from the same probes.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <vector>

#include "comm/address.h"
#include "comm/link_report.h"
#include "comm/probes.h"

namespace yoke {

struct Path {
  std::array<size_t, 2> ranks{};  // The lower one first.
  std::array<size_t, 2> ports{};  // Of each of those.
  double latency_s = 0, bytes_per_s = 0;
  std::string why_unused;

  bool is_usable() const { return why_unused.empty(); }
  bool is_local() const { return ports[0] == kLocalPort; }
  bool touches(size_t rank) const { return ranks[0] == rank || ranks[1] == rank; }
  bool joins(size_t one, size_t other) const { return touches(one) && touches(other); }
  size_t port_of(size_t rank) const { return ports[ranks[0] == rank ? 0 : 1]; }
  size_t other_than(size_t rank) const { return ranks[ranks[0] == rank ? 1 : 0]; }
};

// Whether a latency is worse than another by more than a busy machine explains.
inline bool is_far_later(double latency_s, double other_s) {
  return latency_s > std::max(other_s * 4, other_s + 500e-6);
}

// Those worth a trial, and with a reason those that a user might have expected to work. `reaches` is by caller.
std::vector<Path> list_paths(const std::vector<Address>& addresses, const std::vector<std::vector<Reach>>& reaches);

LinkPath report_path(const std::vector<Address>& addresses, const Path& path, size_t rank);

// Throws an error that names both ends and all that was tried between them.
[[noreturn]] void fail_for_no_route(const std::vector<Address>& addresses,
                                    const std::vector<std::vector<Reach>>& reaches, const std::vector<Path>& paths,
                                    size_t one, size_t other);

}  // namespace yoke
