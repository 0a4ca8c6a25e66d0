#include "base/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "base/byte_size.h"
#include "base/log.h"

namespace yoke {
namespace {

constexpr double kSecondsBetweenBars = 0.2, kSecondsBetweenLines = 5;
constexpr const char* kEraseLine = "\r\x1b[K";

bool is_terminal() {
  const char* kind = std::getenv("TERM");
  return ::isatty(STDERR_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

// One short of the terminal's width, since writing the last column makes some terminals wrap.
size_t usable_columns() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col - 1 : 79;
}

// `done` of `total` on a scale of `steps`, whose last step is reached only at the very end.
size_t steps_done(uint64_t done, uint64_t total, size_t steps) {
  if (done >= total) return steps;
  return std::min(steps - 1, static_cast<size_t>(static_cast<double>(done) * steps / static_cast<double>(total)));
}

std::string format_time_left(double seconds) {
  if (seconds < 100) return fmt::format("{:.0f} s", std::ceil(seconds));
  if (seconds < 6000) return fmt::format("{:.0f} min", seconds / 60);
  return fmt::format("{:.1f} h", seconds / 3600);
}

}  // namespace

std::string describe_progress(uint64_t done, uint64_t total, double per_second, ProgressUnit unit) {
  const auto amount = [&](uint64_t count) {
    return unit == ProgressUnit::bytes ? format_byte_size(count) : fmt::format("{} tokens", count);
  };
  std::string text = fmt::format("{}% of {}", steps_done(done, total, 100), amount(total));
  if (!(per_second >= 1 && per_second < 1e18)) return text;
  text += fmt::format(", {}/s", amount(static_cast<uint64_t>(per_second)));
  if (done < total) text += ", " + format_time_left(static_cast<double>(total - done) / per_second) + " left";
  return text;
}

std::string draw_progress(std::string_view label, uint64_t done, uint64_t total, double per_second, size_t width,
                          ProgressUnit unit) {
  // The description gets a fixed room, so that the bar keeps its length while the numbers change.
  constexpr size_t kDescriptionRoom = 39, kDecoration = 4, kShortestBar = 10, kLongestBar = 40;
  const std::string description = describe_progress(done, total, per_second, unit);
  const size_t taken = label.size() + kDecoration + std::max(kDescriptionRoom, description.size());
  if (width >= taken + kShortestBar) {
    const size_t cells = std::min(width - taken, kLongestBar);
    return fmt::format("{} [{:<{}}] {}", label, std::string(steps_done(done, total, cells), '='), cells, description);
  }
  return width >= taken ? fmt::format("{}: {}", label, description) : description.substr(0, width);
}

ProgressBar::ProgressBar(std::string label, uint64_t total, ProgressUnit unit)
    : label_(std::move(label)), unit_(unit), total_(total), on_terminal_(is_terminal()) {}

ProgressBar::~ProgressBar() {
  if (!shown_ || is_quiet()) return;
  show();
  if (on_terminal_) std::fputc('\n', stderr);
}

void ProgressBar::advance(uint64_t amount) {
  done_ += amount;
  transferred_ += amount;
  if (!is_quiet() && seconds_since(last_shown_) >= (on_terminal_ ? kSecondsBetweenBars : kSecondsBetweenLines)) show();
}

void ProgressBar::note(std::string_view line) const {
  if (shown_ && on_terminal_ && !is_quiet()) std::fputs(kEraseLine, stderr);
  log_line(line);
}

void ProgressBar::show() {
  const double rate = static_cast<double>(transferred_) / seconds_since(start_);
  if (on_terminal_) {
    std::fputs((kEraseLine + draw_progress(label_, done_, total_, rate, usable_columns(), unit_)).c_str(), stderr);
  } else {
    log("{}: {}", label_, describe_progress(done_, total_, rate, unit_));
  }
  shown_ = true;
  last_shown_ = Clock::now();
}

ProgressBoard::Row::Row(ProgressBoard& board, std::string label, uint64_t total)
    : board_(board), label_(std::move(label)), total_(total) {
  const std::scoped_lock lock(board_.mutex_);
  if (board_.rows_.empty()) board_.last_shown_ = start_;
  board_.rows_.insert(std::ranges::upper_bound(board_.rows_, label_, {}, &Row::label_), this);
}

void ProgressBoard::Row::advance(uint64_t bytes) {
  const std::scoped_lock lock(board_.mutex_);
  transferred_ += bytes;
  board_.show_if_due();
}

void ProgressBoard::Row::set_found(uint64_t bytes) {
  const std::scoped_lock lock(board_.mutex_);
  found_ = std::max(found_, bytes);
  board_.show_if_due();
}

void ProgressBoard::Row::finish(std::string_view line) {
  const std::scoped_lock lock(board_.mutex_);
  if (std::erase(board_.rows_, this) == 0) return;
  board_.erase_bars();
  if (!line.empty()) log_line(line);
}

ProgressBoard::ProgressBoard() : on_terminal_(is_terminal()) {}

void ProgressBoard::show_if_due() {
  if (is_quiet() || seconds_since(last_shown_) < (on_terminal_ ? kSecondsBetweenBars : kSecondsBetweenLines)) return;
  erase_bars();
  for (const Row* row : rows_) {
    const uint64_t done = row->found_ + row->transferred_;
    const double rate = static_cast<double>(row->transferred_) / seconds_since(row->start_);
    log_line(on_terminal_ ? draw_progress(row->label_, done, row->total_, rate, usable_columns())
                          : fmt::format("{}: {}", row->label_, describe_progress(done, row->total_, rate)));
  }
  bars_shown_ = on_terminal_ ? rows_.size() : 0;
  last_shown_ = Clock::now();
}

void ProgressBoard::erase_bars() {
  if (bars_shown_ != 0) std::fprintf(stderr, "\x1b[%zuA\x1b[J", std::exchange(bars_shown_, 0));
}

}  // namespace yoke
