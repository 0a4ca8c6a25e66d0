#include "text/reply/event_writer.h"

#include <utility>

#include "text/reply/json_stream.h"
#include "text/reply/markup_reader.h"

namespace yoke {

using Kind = ReplyEvent::Kind;

void EventWriter::add(Kind kind, std::string_view text) {
  if (text.empty()) return;
  if (events_.empty() || events_.back().kind != kind) events_.push_back({kind});
  events_.back().text += text;
}

void EventWriter::text(Kind kind, std::string_view text) {
  blanks_kind_ = kind;
  const size_t first = text.find_first_not_of(kBlanks);
  if (first == std::string_view::npos) {
    if (trims_ || follows_markup_) {
      blanks_ += text;
    } else {
      add(kind, text);
    }
    return;
  }
  const bool had_text = std::exchange(has_text_[kind == Kind::content], true);
  if (std::exchange(follows_markup_, false)) {
    if (had_text) add(kind, "\n\n");
    if (trims_) {
      blanks_.clear();
      text.remove_prefix(first);
    }
  }
  const size_t end = trims_ ? text.find_last_not_of(kBlanks) + 1 : text.size();
  add(kind, blanks_);
  add(kind, text.substr(0, end));
  blanks_ = text.substr(end);
}

void EventWriter::break_text() {
  blanks_.clear();
  follows_markup_ = true;
}

void EventWriter::end_text() {
  if (!follows_markup_ && blanks_kind_ == Kind::content) add(Kind::content, std::exchange(blanks_, {}));
}

void EventWriter::begin_call(std::string name) {
  break_text();
  in_call_ = true;
  arguments_.clear();
  events_.push_back({Kind::call_begin, std::move(name)});
}

void EventWriter::arguments(std::string_view text) {
  arguments_ += text;
  add(Kind::call_arguments, text);
}

void EventWriter::end_call(CallState otherwise) {
  in_call_ = false;
  const CallState if_json = arguments_.starts_with('{') ? CallState::whole : CallState::malformed;
  events_.push_back({Kind::call_end, {}, is_json(arguments_) ? if_json : otherwise});
}

std::vector<ReplyEvent> EventWriter::take_events() { return std::exchange(events_, {}); }

}  // namespace yoke
