#pragma once

#include "base/file.h"

namespace yoke {

// Tells when a process of this machine has ended. UCX's own check takes one that is not yet reaped to be alive.
class ProcessWatch {
 public:
  explicit ProcessWatch(int process);

  bool has_ended() const;

 private:
  Descriptor status_;  // Stays with the process even if its id is reused.
};

}  // namespace yoke
