#include "backends/cuda/guess_keeper.h"

#include <algorithm>

#include "base/range.h"

namespace yoke::cuda {

GuessKeeper::GuessKeeper(const StepLimits& limits, const Stream& stream)
    : sequences_(limits.sequences),
      guesses_(limits.guesses),
      stream_(stream),
      list_(Memory::on_device(limits.sequences * sizeof(SequenceRows), "a Step")) {}

GuessLog GuessKeeper::new_log(ProgramPart part, int width) {
  if (part != ProgramPart::model || guesses_ == 0) return {};
  const size_t pitch = round_up(width, 8), bytes = sequences_ * guesses_ * pitch * sizeof(float);
  const Memory& log = logs_.emplace_back(Memory::on_device(bytes, "the inputs of guesses"));
  check(cudaMemsetAsync(log.data(), 0, bytes, stream_.get()), "clearing memory");
  return {{log.data(), static_cast<int>(pitch)}, static_cast<int>(guesses_)};
}

void GuessKeeper::add(ProgramPart part, Replay replay) {
  if (part == ProgramPart::model && guesses_ != 0) replays_.push_back(std::move(replay));
}

void GuessKeeper::keep(std::span<const KeptGuesses> kept) {
  if (kept.empty() || replays_.empty()) return;
  host_list_.clear();
  for (const auto [sequence, count] : kept) {
    // Any position but 0 continues the state.
    host_list_.push_back(
        {static_cast<int>(sequence), 1, static_cast<int>(sequence * guesses_), static_cast<int>(count)});
  }
  stream_.copy(list_.data(), host_list_.data(), host_list_.size() * sizeof(SequenceRows));
  const SequenceList list{list_.data<SequenceRows>(), static_cast<int>(kept.size()),
                          std::ranges::max(host_list_, {}, &SequenceRows::tokens).tokens};
  for (const Replay& replay : replays_) replay(list);
}

}  // namespace yoke::cuda
