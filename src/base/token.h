#pragma once

#include <cstdint>

namespace yoke {

using TokenId = int32_t;

}  // namespace yoke
