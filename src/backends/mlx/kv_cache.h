#pragma once

#include <optional>
#include <vector>

#include "backends/mlx/arrays.h"

namespace yoke::mlx {

// Each is [1][KV heads][positions][head_dim].
struct KeysAndValues {
  mx::array keys, values;
};

// What one attention operation remembers of one sequence.
//
// MLX updates an array in place when the update holds the only reference to it. So nothing else may keep the arrays,
// or views of them, from one Step to the next.
class KvCache {
 public:
  // Replaces everything from `position` on. Gives what the new tokens see: a `window` for each, or all if that is 0.
  KeysAndValues append(size_t position, const KeysAndValues& added, size_t window);

 private:
  void make_room(Range kept, size_t end, const KeysAndValues& like);

  std::optional<KeysAndValues> arrays_;
  Range held_;  // Positions. The first is at index 0.
};

}  // namespace yoke::mlx
