#pragma once

#include <filesystem>
#include <string>

#include "cluster/channel.h"
#include "cluster/shipping/shipping.h"

namespace yoke {

struct RankOutcome {
  int status = 0;       // As a shell would give it.
  std::string problem;  // Empty when the status is 0.
};

// Runs `program rank` for the head at the other end of the channel, and passes messages between them. When the head
// finishes, dies or goes silent, this returns with the process gone and its memory free.
RankOutcome host_rank(Channel& head, const std::filesystem::path& program, const WeightStore& store);

}  // namespace yoke
