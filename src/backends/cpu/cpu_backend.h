#pragma once

#include <memory>
#include <string_view>

#include "program/backend.h"

namespace yoke {

// The one that the variable YOKE_ISA names, or else the best that the processor has.
std::string_view default_cpu_instruction_set();

// The calling thread becomes the first of the back end's threads, and is the one that must run it.
std::unique_ptr<Backend> make_cpu_backend(const Program& program, const WeightSource& weights,
                                          const BackendOptions& options, Group& group,
                                          std::string_view instruction_set = default_cpu_instruction_set());

}  // namespace yoke
