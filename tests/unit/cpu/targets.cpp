#include "unit/cpu/targets.h"

#include <gtest/gtest.h>

#include <cstdlib>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/kernels/kernels.h"

namespace yoke {

std::vector<Target> targets() {
  std::vector<Target> all;
  std::vector<std::string> names = cpu::instruction_sets();
  std::vector<size_t> thread_counts = {1, 2, 3};
  // Emulation is slow, so each emulated processor takes only what is its own.
  if (const char* best = std::getenv("YOKE_TEST_BEST")) {
    EXPECT_EQ(names.at(0), best);
    names.resize(1);
    thread_counts = {1};
  }
  for (const std::string& name : names) {
    const auto make = [name](const Program& program, const WeightSource& weights, const BackendOptions& options,
                             Group& group) { return make_cpu_backend(program, weights, options, group, name); };
    for (const bool precise : {true, false}) {
      for (const size_t threads : thread_counts) {
        all.push_back(
            {fmt::format("{}, {}, {} threads", name, precise ? "precise" : "fast", threads), make, precise, threads});
      }
    }
  }
  return all;
}

std::vector<WeightFormat> weight_formats() { return every_kind_of_format(); }

std::vector<std::string> quantizations() { return {"", "nvfp4"}; }

}  // namespace yoke
