#include "cluster/devices.h"

#include "backends/cpu/cpu_backend.h"

namespace yoke {

std::string resolve_device(std::string_view name) {
  if (name == "auto" || name == "cpu") return "cpu";
  fail<UsageError>("this build has no device '{}'; choose auto or cpu", name);
}

std::string describe_devices() { return fmt::format("cpu ({})", default_cpu_instruction_set()); }

std::unique_ptr<Backend> make_backend(std::string_view device, const Program& program, const WeightSource& weights,
                                      const BackendOptions& options, Group& group) {
  resolve_device(device);
  return make_cpu_backend(program, weights, options, group);
}

}  // namespace yoke
