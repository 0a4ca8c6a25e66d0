#pragma once

#include "checkpoint/dialects/stored_layout.h"

namespace yoke {

// Reads one slice of a weight, and no other bytes. Refuses the codes and scales that its format forbids, since the
// kernels do not look for them.
MatrixBlock read_layout(const StoredLayout& layout, const WeightSpec& weight, Range rows, Range columns);

}  // namespace yoke
