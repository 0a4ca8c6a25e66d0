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

std::vector<WeightFormat> weight_formats() { return every_kind_of_format(); }

std::vector<std::string> quantizations() { return {"", "nvfp4"}; }

}  // namespace yoke
