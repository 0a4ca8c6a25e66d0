#pragma once

#include <functional>
#include <span>
#include <vector>

#include "backends/cuda/kernels/recurrence.h"
#include "backends/cuda/runtime.h"
#include "program/step.h"

namespace yoke::cuda {

// Carries out KeptGuesses: the recurrent layers run again, on the inputs that they logged. A drafter's guesses are
// never kept, so it gets no logs.
class GuessKeeper {
 public:
  // The list's rows are those of the logs.
  using Replay = std::function<void(SequenceList kept)>;

  GuessKeeper(const StepLimits& limits, const Stream& stream);

  GuessLog new_log(ProgramPart part, int width);
  void add(ProgramPart part, Replay replay);
  // A copy must come between this and the Step's kernels, which read their state before the last kernel has ended.
  void keep(std::span<const KeptGuesses> kept);

 private:
  size_t sequences_, guesses_;
  const Stream& stream_;
  Memory list_;
  std::vector<SequenceRows> host_list_;
  std::vector<Memory> logs_;
  std::vector<Replay> replays_;
};

}  // namespace yoke::cuda
