// A --cluster file, which describes machines that are not at hand. docs/planner.md gives the format.
#pragma once

#include <string>
#include <string_view>

#include "plan/hardware.h"

namespace yoke {

// Errors name `source` and the key at fault.
Hardware parse_cluster_file(std::string_view text, const std::string& source);

}  // namespace yoke
