// Gathers each instruction set's kernels into a table, and chooses among the tables.
#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/kernels.cpp"
#include <hwy/foreach_target.h>
// Every other Highway header must come after that one.
#include <fmt/ranges.h>

#include "backends/cpu/kernels/overlooked_targets.h"
#include "backends/cpu/kernels/simd-inl.h"
#include "base/error.h"
#include "base/platform.h"

HWY_BEFORE_NAMESPACE();
namespace yoke::cpu::HWY_NAMESPACE {
namespace {

const FormatKernels* for_format(const WeightFormat& format) {
  if (format.is_plain()) return plain_format_kernels(format);
  if (format.code == Element::e4m3) return e4m3_format_kernels(format);
  return format.code == Element::e2m1 ? e2m1_format_kernels(format) : affine_format_kernels(format);
}

void fill_table(Kernels* kernels) {
  kernels->lanes = kLanes;
  kernels->for_format = for_format;
  kernels->delta_strip = delta_strip;
  add_activation_kernels(*kernels);
  add_row_kernels(*kernels);
}

}  // namespace
}  // namespace yoke::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace yoke::cpu {
namespace {

HWY_EXPORT(fill_table);

std::string_view target_name(int64_t target) {
  if (target == HWY_AVX3) return "AVX-512";
  if (target == HWY_AVX3_DL) return "AVX-512-VNNI";
  if (target == HWY_AVX3_ZEN4) return "AVX-512-BF16";
  if (target == HWY_NEON_BF16) return "NEON-BF16";
  if ((target & HWY_ALL_NEON) != 0) return YOKE_USES_SDOT(target) ? "NEON-DOT" : "NEON";
  return hwy::TargetName(target);
}

const std::vector<Kernels>& tables() {
  static const std::vector<Kernels> kTables = [] {
    std::vector<Kernels> all;
    for (int64_t left = (hwy::SupportedTargets() | overlooked_targets()) & HWY_TARGETS; left != 0; left &= left - 1) {
      const int64_t target = left & -left;  // The lowest bit is the best.
      if (target == HWY_NEON && YOKE_USES_SDOT(target) && !has_arm_dot_product()) continue;
      if (!all.empty() && all.back().name == target_name(target)) continue;
      hwy::ChosenTarget chosen;
      chosen.Update(target);
      HWY_DISPATCH_TABLE(fill_table)[chosen.GetIndex()](&all.emplace_back(Kernels{target_name(target), target}));
    }
    return all;
  }();
  return kTables;
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const Kernels& kernels : tables()) names.emplace_back(kernels.name);
  return names;
}

const Kernels& kernels_for(std::string_view instruction_set) {
  for (const Kernels& kernels : tables()) {
    if (instruction_set.empty() || kernels.name == instruction_set) return kernels;
  }
  fail<UsageError>("this processor cannot run the instruction set '{}'; choose from {}", instruction_set,
                   fmt::join(instruction_sets(), ", "));
}

}  // namespace yoke::cpu
#endif
