#pragma once

#include "base/file.h"

namespace yoke {

// The whole life of a rank: loads its share and runs Steps until the head closes the channel. A failure goes to the
// head, which does the reporting.
void serve_as_rank(Descriptor socket);

}  // namespace yoke
