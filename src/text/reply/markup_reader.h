#pragma once

#include <string>
#include <string_view>
#include <vector>
#include "base/ascii.h"

namespace yoke {

// In a marker, ~ stands for a little whitespace, or none.
using Markers = std::vector<std::string>;

// The unread part of a growing text. An answer is given only once no further text could change it, which is what
// makes a parser built on it blind to how the text arrives.
class MarkupReader {
 public:
  // Answers other than the index of a marker.
  static constexpr int kNone = -1, kWait = -2;

  void append(std::string_view text);
  // No more will come. If `was_cut`, the beginning of a marker stays unread; otherwise only one with a whole tag does.
  void close(bool was_cut);

  std::string_view rest() const { return std::string_view(text_).substr(position_); }
  void skip(size_t bytes) { position_ += bytes; }
  // Returns whether anything follows.
  bool skip_blanks();

  // The first of `markers` that the rest begins with. Only `take` moves past it.
  int peek(const Markers& markers) const { return match(rest(), markers).marker; }
  int take(const Markers& markers);

  struct Stretch {
    std::string_view text;  // Valid until the next `append`.
    int marker;             // What follows it, still unread, or kWait.
  };
  // Reads up to the next of `markers`, which must not begin with ~.
  Stretch read_until(const Markers& markers);

 private:
  struct Match {
    int marker;
    size_t bytes = 0;
  };
  Match match(std::string_view text, const Markers& markers) const;
  bool waits_on(std::string_view beginning) const;

  enum class State { open, ended, cut };
  State state_ = State::open;
  std::string text_;
  size_t position_ = 0;
};

}  // namespace yoke
