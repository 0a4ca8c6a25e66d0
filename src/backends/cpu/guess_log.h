// Recurrent state stops before a Step's guesses, whose inputs are logged so that it can later be moved on over those
// that were right.
#pragma once

#include "backends/cpu/compilation.h"

namespace yoke::cpu {

// A drafter's guesses are never kept, so it has no log.
class GuessLog {
 public:
  GuessLog(const Compilation& c, size_t width)
      : width_(width),
        rows_(c.part == ProgramPart::model ? c.options.limits.guesses : 0),
        memory_(c.options.limits.sequences * rows_ * width * sizeof(float)) {}

  bool is_kept() const { return rows_ != 0; }
  size_t width() const { return width_; }
  float* row(SequenceId sequence, size_t guess) const {
    return reinterpret_cast<float*>(memory_.data()) + (sequence * rows_ + guess) * width_;
  }

 private:
  size_t width_, rows_;
  Mapping memory_;
};

void add_keeper(Compilation& c, const auto& layer) {
  if (!layer->keeps_guesses()) return;
  c.schedule.add_keeper([layer](KeptGuesses kept, const Worker& worker) { layer->keep(kept, worker); });
}

}  // namespace yoke::cpu
