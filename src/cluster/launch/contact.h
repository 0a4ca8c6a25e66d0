// How a head and the nodes that are started for it find each other.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cluster/launch/agent.h"

namespace yoke::launch {

// A node for a head that runs `command`. Port 0 is any.
Job node_job(const Machine& head, const Machine& node, uint16_t port, std::span<const std::string> command);

// Those that may lead from the head to the node: its own, and any that the hostfile lists for it.
std::vector<std::string> addresses_of(const Machine& node, const Machine& head, std::span<const std::string> listed);

// This process's command line, without the program. Empty where the system does not tell.
std::vector<std::string> own_arguments();

}  // namespace yoke::launch
