#pragma once

#include <string_view>

namespace yoke {

std::string_view version();

}  // namespace yoke
