#pragma once

#include <string>
#include <string_view>

#include "comm/group.h"

namespace yoke::calibration {

// A rank's part in a calibration: answers an encoded Request with encoded Findings. All ranks call it together.
std::string run_trials(std::string_view request, Group& group);

}  // namespace yoke::calibration
