#include "backends/cpu/kernels/overlooked_targets.h"

namespace yoke::cpu {

int64_t overlooked_targets() { return 0; }

}  // namespace yoke::cpu
