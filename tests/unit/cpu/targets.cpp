#include "unit/cpu/targets.h"

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/kernels/kernels.h"

namespace yoke {

std::vector<Target> targets() {
  std::vector<Target> all;
  for (const std::string& name : cpu::instruction_sets()) {
    const auto make = [name](const Program& program, const WeightSource& weights, const BackendOptions& options,
                             Group& group) { return make_cpu_backend(program, weights, options, group, name); };
    for (const bool precise : {true, false}) {
      for (const size_t threads : {1, 2, 3}) {
        all.push_back(
            {fmt::format("{}, {}, {} threads", name, precise ? "precise" : "fast", threads), make, precise, threads});
      }
    }
  }
  return all;
}

std::vector<WeightFormat> weight_formats() {
  return {kF32,
          kF16,
          kBf16,
          kFp8,
          kBlockFp8,
          kMxfp8,
          kNvfp4,
          kMxfp4,
          affine_format(2, 128),
          affine_format(3, 32, Element::f32),
          affine_format(4),
          affine_format(5, 64, Element::f16),
          affine_format(6, 32),
          affine_format(8, 128, Element::f16)};
}

std::vector<std::string> quantizations() { return {"", "nvfp4"}; }

}  // namespace yoke
