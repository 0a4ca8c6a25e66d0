#pragma once

#include <cstdint>

namespace yoke::cpu {

// Highway's targets that this processor runs, but that its library does not report if it was built with old system
// headers, as packaged ones are.
int64_t overlooked_targets();

}  // namespace yoke::cpu
