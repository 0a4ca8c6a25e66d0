#pragma once

#include <cstddef>
#include <vector>

#include "comm/address.h"
#include "comm/meeting.h"
#include "comm/paths.h"

namespace yoke {

// Sends messages over each usable path between machines, and writes into it its latency and, where that can change a
// choice, its rate; or else why it failed. All ranks call this together, and end with the same figures.
void survey_paths(Meeting& meeting, size_t rank, const std::vector<Address>& addresses, std::vector<Path>& paths);

}  // namespace yoke
