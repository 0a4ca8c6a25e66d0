// The data plane's choice of links, in words.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cluster/messages.h"

namespace yoke {

// Such as "45 us" or "1.20 ms", and "9.41 Gbit/s".
std::string format_duration(double seconds);
std::string format_link_rate(double bytes_per_second);

// Such as "tcp eth0 10.0.0.1 to eth1 10.0.0.2 (45 us, 9.41 Gbit/s)".
std::string describe_path(const LinkPath& path);

// A line for each pair of ranks, from what each rank reported.
std::vector<std::string> summarise_links(std::span<const Joined> ranks);
// Each with the rank that gave it.
std::vector<std::string> collect_notices(std::span<const Joined> ranks);

}  // namespace yoke
