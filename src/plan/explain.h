#pragma once

#include <string>
#include <vector>

#include "plan/arrange.h"

namespace yoke {

// Choice::reason, for candidates in the order of Choice::candidates.
std::string explain(const Problem& problem, const std::vector<Candidate>& candidates);

}  // namespace yoke
