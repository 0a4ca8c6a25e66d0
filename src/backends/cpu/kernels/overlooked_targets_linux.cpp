#include <hwy/detect_targets.h>
#include <sys/auxv.h>

#include "backends/cpu/kernels/overlooked_targets.h"

namespace yoke::cpu {

int64_t overlooked_targets() {
#ifdef __aarch64__
  constexpr uint64_t kCompanions = HWCAP_ASIMDHP | HWCAP_ASIMDDP, kBf16 = 1 << 14;  // HWCAP2_BF16, since glibc 2.32.
  if ((getauxval(AT_HWCAP) & kCompanions) == kCompanions && (getauxval(AT_HWCAP2) & kBf16) != 0) return HWY_NEON_BF16;
#endif
  return 0;
}

}  // namespace yoke::cpu
