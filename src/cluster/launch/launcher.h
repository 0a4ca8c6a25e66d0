#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "cluster/launch/hostfile.h"

namespace yoke {

struct LaunchOptions {
  Hostfile hostfile;
  std::vector<std::string> command;  // Arguments of yoke.
  std::string folder;                // Empty for the current one, on the hosts that have it.
  std::string program;               // The path of yoke on other machines, if not the usual.
  // The first of the ports of MLX's ring. Rank r's node listens on the one that follows them, plus r. With 0, the ring
  // starts where mlx.launch's does, and nodes take any free port.
  uint16_t starting_port = 0;
  size_t connections_per_ip = 1;  // Of MLX's ring.
  bool verbose = false;
  const std::atomic<int>* stop_signal = nullptr;  // Once it is not 0, everything is ended.
};

struct LaunchResult {
  int status = 0;
  std::string failure;      // Such as "rank 2 (mac3) exited with status 1".
  bool has_output = false;  // Whether the command printed anything.
};

// Runs the command on the first host, with a node on each of the others, and returns when all have gone. The command's
// input and output are this process's. Throws if a host cannot be started.
LaunchResult launch_command(const LaunchOptions& options);

}  // namespace yoke
