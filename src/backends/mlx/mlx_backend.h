#pragma once

#include <memory>
#include <string>

#include "program/backend.h"

namespace yoke {

// How a rank's sums and hand-offs travel. All ranks of a group make the same choice.
enum class MlxLink : uint8_t {
  // MLX's ring or jaccl, inside the lazy graph. Each rank is a process on MLX, and a team is one rank or all.
  ring,
  // The Group, at the price of an evaluation for each exchange. It suits any layout, and peers on any device.
  group,
};

// Such as "mlx (0.32.5, CPU)".
std::string describe_mlx();

// MLX's streams belong to a thread, so the calling thread is the one that must run the back end.
std::unique_ptr<Backend> make_mlx_backend(const Program& program, const WeightSource& weights,
                                          const BackendOptions& options, Group& group, MlxLink link);

}  // namespace yoke
