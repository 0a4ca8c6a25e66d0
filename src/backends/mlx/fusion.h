// Chains of element-wise operations as one kernel each.
#pragma once

#include <functional>
#include <vector>

#include "backends/mlx/arrays.h"

namespace yoke::mlx {

using Arrays = std::vector<mx::array>;

// Whether to have MLX compile kernels, and to use its own delta rule. That is the default on a GPU. On a CPU, compiling
// runs g++ for seconds. YOKE_MLX_FUSE=1 or 0 overrides it.
bool fuses();

std::function<Arrays(const Arrays&)> compile_if_fusing(Arrays (*function)(const Arrays&));

// Calls a function of arrays that may depend on their types and ranks, but not on their sizes.
template <auto function, class... Inputs>
mx::array fused(const Inputs&... inputs) {
  static const auto compiled = compile_if_fusing([](const Arrays& in) {
    return [&]<size_t... i>(std::index_sequence<i...>) {
      return Arrays{function(in[i]...)};
    }(std::index_sequence_for<Inputs...>());
  });
  return compiled({inputs...})[0];
}

inline mx::array widened(const mx::array& in) { return mx::astype(in, mx::float32); }

// in * factors, which are FP32, rounded once to the type of `in`.
mx::array scaled(const mx::array& in, const mx::array& factors);
mx::array silu(const mx::array& in);
// silu(gate) * in
mx::array silu_gated(const mx::array& in, const mx::array& gate);

}  // namespace yoke::mlx
