#pragma once

#include <array>
#include <deque>
#include <vector>

#include "program/step.h"

namespace yoke {

// Which cache pages belong to which sequence. Each change is written as a command into the Step that needs it; since
// ranks run Steps in order, a page may be given out again at once.
class PageAccounts {
 public:
  // `window` is the widest sliding window, or 0.
  PageAccounts(const StepLimits& limits, size_t window);

  // Gives the sequence the pages for `count` new tokens at `position`, and takes back those behind the window.
  void extend(SequenceId sequence, size_t position, size_t count, Step& step);
  void release(SequenceId sequence, Step& step);
  // Whether the pages that a token at `position` looks back on are still there.
  bool can_resume_at(SequenceId sequence, size_t position) const;

 private:
  struct Table {
    size_t first = 0;  // The entry of pages.front().
    std::deque<uint32_t> pages;
  };
  struct Pool {
    size_t capacity = 0, ever_used = 0;
    std::vector<uint32_t> free;  // Used before, so their memory is already resident.
    std::vector<Table> tables;   // For each sequence.

    uint32_t take();
  };

  size_t first_needed_entry(PagePool pool, size_t position) const;

  size_t window_;
  std::array<Pool, kPagePools> pools_;
};

}  // namespace yoke
