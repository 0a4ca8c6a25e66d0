// What interfaces.cpp needs from each system.
#pragma once

#include <string>

#include "base/interfaces.h"

namespace yoke {

// Fills in what the driver tells.
void add_device_details(NetworkInterface& interface);

// Differs between processes of one machine that see different interfaces or shared memory.
std::string namespace_identity();

}  // namespace yoke
