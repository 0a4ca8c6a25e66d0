#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "text/reply/reply_event.h"

namespace yoke {

// Collects a parser's events, and keeps the whitespace that only sets off markup out of them.
class EventWriter {
 public:
  // With `trims`, whitespace next to markup belongs to the markup. Otherwise only stretches of nothing else do.
  explicit EventWriter(bool trims) : trims_(trims) {}

  // `kind` is reasoning or content.
  void text(ReplyEvent::Kind kind, std::string_view text);
  // Markup interrupts the text. If more of the same kind follows, it is a new paragraph.
  void break_text();
  // Releases the whitespace that ends a reply of plain content.
  void end_text();

  void begin_call(std::string name);
  void arguments(std::string_view text);
  // The call is whole if its arguments are a JSON object.
  void end_call(CallState otherwise = CallState::malformed);
  bool in_call() const { return in_call_; }
  bool has_arguments() const { return !arguments_.empty(); }

  std::vector<ReplyEvent> take_events();

 private:
  void add(ReplyEvent::Kind kind, std::string_view text);

  bool trims_;
  std::vector<ReplyEvent> events_;
  std::string blanks_;  // Held back.
  ReplyEvent::Kind blanks_kind_ = ReplyEvent::Kind::content;
  bool follows_markup_ = false;     // And nothing but whitespace since.
  std::array<bool, 2> has_text_{};  // Of reasoning, and of content.
  bool in_call_ = false;
  std::string arguments_;
};

}  // namespace yoke
