// The tests of unit/cpu, on a GPU. Without one, all are skipped.
#include "unit/cpu/targets.h"

#include <gtest/gtest.h>

#include "backends/cuda/cuda_backend.h"

namespace yoke {
namespace {

class NeedsGpu : public testing::Environment {
  void SetUp() override {
    if (find_cuda_devices().gpus.empty()) GTEST_SKIP() << "There is no GPU to test on: " << find_cuda_devices().fault;
  }
};

const testing::Environment* const kNeedsGpu = testing::AddGlobalTestEnvironment(new NeedsGpu);

}  // namespace

std::vector<Target> targets() {
  const auto make = [](const Program& program, const WeightSource& weights, const BackendOptions& options,
                       Group& group) {
    return make_cuda_backend(program, weights, options, group, 0, std::vector(group.size(), cuda_identity(0)));
  };
  return {{"cuda, precise", make, true, 1}, {"cuda, fast", make, false, 1}};
}

std::vector<std::string> quantizations() { return {"", "nvfp4"}; }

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

}  // namespace yoke
