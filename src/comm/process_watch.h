#pragma once

#include "base/file.h"

namespace yoke {

// Tells when a process of this machine has ended. UCX's own check takes one that is not yet reaped to be alive.
class ProcessWatch {
 public:
  explicit ProcessWatch(int process);

  bool has_ended() const;

 private:
  int process_;
  Descriptor status_;  // Where there is one, it stays with the process even if its id is reused.
};

}  // namespace yoke
