#pragma once

#include <vector>

#include "backends/cuda/schedule.h"
#include "backends/cuda/weights.h"

namespace yoke::cuda {

// The common codec of an operation's matrices, or Codec::general if they differ.
Codec codec_for(const Program& program, const op::Experts& experts, bool precise);
bool attends_on_tensor_cores(const op::Attention& attention, bool precise);

// Where each value of a Program is kept. It is BF16 if all that comes of it gets rounded to BF16 anyway.
class Values {
 public:
  struct Entry {
    Buffer* home = nullptr;
    Buffer* narrow = nullptr;  // For tensor cores: the home, or a copy of it. Null if none reads it.
    int home_readers = 0;      // The operations that read the home.
    bool is_copied = false;    // Whether the copy has been scheduled.
  };

  Values(const Program& program, const StepLimits& limits, bool precise, Schedule& schedule);

  Entry& operator[](Value value) { return entries_[static_cast<size_t>(value)]; }

 private:
  std::vector<Entry> entries_;
};

}  // namespace yoke::cuda
