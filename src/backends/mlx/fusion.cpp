#include "backends/mlx/fusion.h"

#include <mlx/compile.h>

#include <cstdlib>
#include <string_view>

namespace yoke::mlx {
namespace {

mx::array scale(const mx::array& in, const mx::array& factors) { return mx::astype(in * factors, in.dtype()); }

mx::array activate(const mx::array& in) { return in * mx::sigmoid(in); }

mx::array activate_and_gate(const mx::array& in, const mx::array& gate) { return activate(gate) * in; }

}  // namespace

bool fuses() {
  const char* variable = std::getenv("YOKE_MLX_FUSE");
  const std::string_view choice = variable != nullptr ? variable : "";
  if (choice.empty()) return mx::default_device() == mx::Device::gpu;
  if (choice != "0" && choice != "1") fail("YOKE_MLX_FUSE is '{}'; expected 0 or 1", choice);
  return choice == "1";
}

std::function<Arrays(const Arrays&)> compile_if_fusing(Arrays (*function)(const Arrays&)) {
  if (!fuses()) return function;
  return mx::compile(function, /*shapeless=*/true);
}

mx::array scaled(const mx::array& in, const mx::array& factors) { return fused<scale>(in, factors); }

mx::array silu(const mx::array& in) { return fused<activate>(in); }

mx::array silu_gated(const mx::array& in, const mx::array& gate) { return fused<activate_and_gate>(in, gate); }

}  // namespace yoke::mlx
