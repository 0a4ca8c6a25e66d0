#pragma once

#include "backends/mlx/mlx_backend.h"

namespace yoke {

// Opens the best of MLX's transports that joins all the ranks: jaccl, or else the ring. Where neither can, they
// exchange over the Group. Across machines, the first rank logs the choice and why a better one was passed over.
//
// Every rank of a group with an MLX rank in it must call this, whatever its device.
MlxLink meet_over_mlx(bool is_mlx, Range team, Group& group);

}  // namespace yoke
