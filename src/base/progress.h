// Shows on standard error how far a job has come: a bar on a terminal, and a line now and then anywhere else.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"

namespace yoke {

enum class ProgressUnit : uint8_t { bytes, tokens };

// For one thread at a time. Silent when is_quiet(), and when the whole job is over before the first update.
class ProgressBar {
 public:
  ProgressBar(std::string label, uint64_t total, ProgressUnit unit = ProgressUnit::bytes);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  uint64_t done() const { return done_; }
  void advance(uint64_t amount);
  // Moves without counting towards the rate, as when a transfer resumes or starts over.
  void jump_to(uint64_t done) { done_ = done; }
  // Logs a line without running it into the bar.
  void note(std::string_view line) const;

 private:
  void show();

  std::string label_;
  ProgressUnit unit_;
  uint64_t total_, done_ = 0, transferred_ = 0;
  bool on_terminal_, shown_ = false;
  Clock::time_point start_ = Clock::now(), last_shown_ = start_;
};

// The same for several transfers at once, with a bar for each. Safe from any thread.
class ProgressBoard {
 public:
  // Is on the board for as long as it lives.
  class Row {
   public:
    Row(ProgressBoard& board, std::string label, uint64_t total);
    Row(const Row&) = delete;
    Row& operator=(const Row&) = delete;
    ~Row() { finish(""); }

    void advance(uint64_t bytes);
    // How much has turned out to need no transfer. It does not count towards the rate.
    void set_found(uint64_t bytes);
    // Leaves the board, and logs `line` unless it is empty.
    void finish(std::string_view line);

   private:
    friend ProgressBoard;

    ProgressBoard& board_;
    std::string label_;
    uint64_t total_, found_ = 0, transferred_ = 0;
    Clock::time_point start_ = Clock::now();
  };

  ProgressBoard();

 private:
  void show_if_due();
  void erase_bars();

  std::mutex mutex_;
  std::vector<const Row*> rows_;
  bool on_terminal_;
  size_t bars_shown_ = 0;
  Clock::time_point last_shown_;
};

// Such as "25% of 269 MB, 12.5 MB/s, 16 s left".
std::string describe_progress(uint64_t done, uint64_t total, double per_second,
                              ProgressUnit unit = ProgressUnit::bytes);

// The label, a bar and the description in at most `width` columns. A narrow terminal loses the bar, then the label.
std::string draw_progress(std::string_view label, uint64_t done, uint64_t total, double per_second, size_t width,
                          ProgressUnit unit = ProgressUnit::bytes);

}  // namespace yoke
