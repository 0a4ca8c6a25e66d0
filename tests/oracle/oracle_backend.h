#pragma once

#include <memory>

#include "program/backend.h"

namespace yoke {

// The back end that the others are tested against: one thread, plain loops, FP32 values and sums in double. It never
// rounds to a narrower type, and it needs pages only to share them.
std::unique_ptr<Backend> make_oracle_backend(const Program& program, const WeightSource& weights,
                                             const BackendOptions& options, Group& group);

}  // namespace yoke
