// What `yoke plan` prints.
#pragma once

#include <string>

#include "base/json_fwd.h"
#include "plan/search.h"

namespace yoke::cli {

std::string plan_as_text(const Choice& choice, const Hardware& hardware, const PlannedJob& job);
Json plan_as_json(const Choice& choice, const Hardware& hardware, const PlannedJob& job);

// What was measured of the nodes, each beside the others of its machine, and of their links.
std::string speeds_as_text(const Hardware& hardware);
Json speeds_as_json(const Hardware& hardware);

}  // namespace yoke::cli
