// A --cluster file, which describes machines that are not at hand. docs/planner.md gives the format.
#pragma once

#include <string>
#include <string_view>

#include "plan/hardware.h"

namespace yoke {

// Errors name `source` and the key at fault. With `nodes`, it gives the first so many; a file with a single entry in
// its list of nodes stands for any number of them.
Hardware parse_cluster_file(std::string_view text, const std::string& source, size_t nodes = 0);

}  // namespace yoke
