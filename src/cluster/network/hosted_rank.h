#pragma once

#include <atomic>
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
// finishes, dies or goes silent, this sets `has_head_left`, and returns once the process has gone.
RankOutcome host_rank(Channel& head, const std::filesystem::path& program, const WeightStore& store,
                      std::atomic<bool>& has_head_left);

}  // namespace yoke
