#pragma once

#include "base/clock.h"
#include "cli/flags.h"

namespace yoke::cli {

// --fault-deadline, for every command that runs a model.
void add_fault_flags(Flags& flags, Seconds& deadline);

}  // namespace yoke::cli
