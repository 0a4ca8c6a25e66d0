#pragma once

#include <optional>

#include "base/file.h"
#include "cluster/messages.h"
#include "cluster/shipping/shipping.h"

namespace yoke {

// The whole life of a rank's process: loads its share and runs Steps until the head closes the channel. A failure goes
// to the head, which does the reporting.
//
// With a `store`, the head is on another machine. The rank then has its weights shipped, and opens no path that the
// head names.
void serve_as_rank(Descriptor socket, const std::optional<WeightStore>& store);
// The same for a lone rank on a thread of the head's process. It cannot be killed, and so is not watched.
void serve_as_thread_rank(Descriptor socket);

// How a node passes its store to `yoke rank`. No arguments mean no store.
std::vector<std::string> rank_arguments(const WeightStore& store);
std::optional<WeightStore> parse_rank_arguments(std::span<const std::string> arguments);

}  // namespace yoke
