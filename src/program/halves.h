// A team can run a large Step as two halves that take turns, so that one's exchange passes while the other computes.
#pragma once

#include <algorithm>
#include <array>

#include "program/program.h"
#include "program/step.h"

namespace yoke {

// Each half reads the weights again, which only enough tokens for each matrix make up for.
constexpr size_t fewest_tokens_to_halve(size_t experts = 1, size_t chosen = 1) {
  constexpr size_t kFewestInHalf = 128, kFewestForExpert = 16;
  return 2 * std::max(kFewestInHalf, kFewestForExpert * experts / chosen);
}

// The same for all members of the team, and SIZE_MAX if they must not halve: unlike back ends might not all do it, and
// neighbouring stages expect whole Steps.
size_t fewest_tokens_to_halve(const Program& program);

// Running them in order, or layer by layer with the first ahead, gives the Step's outputs. They have no cache commands.
std::array<Step, 2> halve(const Step& step);

}  // namespace yoke
