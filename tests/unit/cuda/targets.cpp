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

std::vector<WeightFormat> weight_formats() { return every_kind_of_format(); }

}  // namespace yoke
