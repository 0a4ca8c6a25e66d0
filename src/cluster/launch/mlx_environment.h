// What mlx.launch tells each rank, so that MLX's ring or jaccl can join them.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cluster/launch/launcher.h"

namespace yoke::launch {

struct Environment {
  std::vector<std::string> values;  // NAME=VALUE. A later one wins.
  std::vector<std::string> files;   // NAME=TEXT. The variable gets the path of a file that holds the text.

  void fields(auto& visit) { visit(values, files); }
};

// The hostfile's back end. Without one it is ring, as in MLX, unless the file has devices where it lacks addresses.
std::string backend_of(const Hostfile& hostfile);

// How many ports the ring's ranks listen on, all together and from the starting port up. 0 for any other back end.
size_t count_ring_ports(const LaunchOptions& options);

// The user's settings, and MLX's own. Where mlx.launch would refuse the hostfile, the table that it cannot make is left
// out, and the ranks use the links that they find.
Environment environment_of(const LaunchOptions& options, size_t rank);

// Sets the variables of this process. The files last as long as this object.
class AppliedEnvironment {
 public:
  explicit AppliedEnvironment(const Environment& environment);
  AppliedEnvironment(const AppliedEnvironment&) = delete;
  AppliedEnvironment& operator=(const AppliedEnvironment&) = delete;
  ~AppliedEnvironment();

 private:
  std::vector<std::filesystem::path> files_;
};

}  // namespace yoke::launch
