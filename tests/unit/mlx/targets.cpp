// The operation tests of unit/cpu, on MLX. They hold fast targets to FP32 between products, which BF16 activations
// cannot meet, so backend_test.cpp checks the fast path.
#include "unit/cpu/targets.h"

#include "backends/mlx/mlx_backend.h"

namespace yoke {

std::vector<Target> targets() {
  const auto make = [](const Program& program, const WeightSource& weights, const BackendOptions& options,
                       Group& group) { return make_mlx_backend(program, weights, options, group, MlxLink::group); };
  return {{"mlx, precise", make, true, 1}};
}

std::vector<WeightFormat> weight_formats() {
  std::vector<WeightFormat> formats = every_kind_of_format();
  std::erase(formats, kBlockFp8);
  return formats;
}

std::vector<std::string> quantizations() { return {"", "nvfp4"}; }

}  // namespace yoke
