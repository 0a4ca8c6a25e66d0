#include "text/reply/reply_parser.h"

#include <utility>

#include "text/reply/call_reader.h"

namespace yoke {
namespace {

using Calls = ReplyFormat::Calls;
using Kind = ReplyEvent::Kind;
using Progress = CallReader::Progress;
constexpr int kWait = MarkupReader::kWait, kNone = MarkupReader::kNone;

bool uses_call_tags(const ReplyFormat& format) { return format.calls == Calls::json || format.calls == Calls::xml; }

// What begins a call amid text. Tags are words that prose may mention, so they need more evidence than special tokens.
// Models of the json and xml forms sometimes write the other one.
Markers call_openings(const ReplyRules& rules) {
  using markup::kAtemTags, markup::kXmlTags;
  if (rules.format.calls == Calls::channels) return {kAtemTags.block_open + "~" + kAtemTags.function_open};
  if (!uses_call_tags(rules.format)) return {markup::kCalls};
  if (rules.tools.empty()) return {};
  Markers openings = {markup::kCallOpen + "~{", markup::kCallOpen + "~" + kXmlTags.function_open};
  for (const Tool& tool : rules.tools) openings.push_back(kXmlTags.function_open + tool.name + kXmlTags.name_end);
  return openings;
}

Markers operator+(Markers first, const Markers& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Markers after_blanks(Markers markers) {
  for (std::string& marker : markers) marker = std::string("~").append(marker);
  return markers;
}

}  // namespace

// Each state has a function that returns whether it moved on, as opposed to waiting for more text.
struct ReplyParser::Parts {
  enum class State {
    start,
    header,     // Of a channel's message,
    recipient,  // and its "to=".
    message_start,
    reasoning,
    answer_start,
    content,
    verbatim,  // JSON under a schema, whose strings may hold anything.
    call_start,
    call,
    broken_call,
    after_call,
  };

  explicit Parts(ReplyRules reply_rules)
      : rules(std::move(reply_rules)),
        has_channels(rules.format.calls == Calls::channels),
        tags(has_channels ? markup::kAtemTags : markup::kXmlTags),
        openings(call_openings(rules)),
        message_ends(has_channels ? Markers{markup::kEndOfMessage, markup::kEndOfTurn, markup::kStart} : Markers()),
        content_ends(openings + message_ends),
        reasoning_ends(rules.format.reasoning_close.empty() ? content_ends
                                                            : content_ends + Markers{rules.format.reasoning_close}),
        out(uses_call_tags(rules.format) && (rules.format.reasons() || !rules.tools.empty())),
        state(has_channels ? State::header : State::start) {}

  bool move_to(State next) {
    state = next;
    return true;
  }

  bool step() {
    switch (state) {
      case State::start:
        return read_start();
      case State::header:
        return read_header();
      case State::recipient:
        return read_recipient();
      case State::message_start:
        return read_message_start();
      case State::reasoning:
        return read_text(Kind::reasoning, reasoning_ends);
      case State::answer_start:
        return read_answer_start();
      case State::content:
        return read_text(Kind::content, content_ends);
      case State::verbatim:
        return read_text(Kind::content, {});
      case State::call_start:
        return read_call_start();
      case State::call:
        return read_call();
      case State::broken_call:
        return read_broken_call();
      case State::after_call:
        return read_after_call();
    }
    return false;
  }

  // A model may repeat the tag that its prompt ended with.
  bool read_start() {
    const ReplyFormat& format = rules.format;
    if (!format.reasons()) return move_to(State::answer_start);
    const int marker = in.take({"~" + format.reasoning_open, "~" + format.reasoning_close});
    if (marker == kWait) return false;
    const bool reasons = marker == 0 || (marker == kNone && rules.reasoning == ReplyRules::Reasoning::opened);
    if (reasons || marker != kNone) out.break_text();
    return move_to(reasons ? State::reasoning : State::answer_start);
  }

  bool read_header() {
    enum { to, message };
    static const Markers kHeader = after_blanks({"to=", markup::kMessage, markup::kStart + "assistant", markup::kStart,
                                                 markup::kEndOfMessage, markup::kEndOfTurn});
    const int marker = in.take(kHeader);
    if (marker == kWait) return false;
    recipient.clear();
    return move_to(marker == to ? State::recipient : marker > message ? State::header : State::answer_start);
  }

  bool read_recipient() {
    static const Markers kEnds = {markup::kMessage, "\n"};
    const auto [text, marker] = in.read_until(kEnds);
    recipient += text;
    if (marker == kWait) return false;
    in.take(kEnds);
    recipient = std::string(trim_blanks(recipient));
    out.break_text();
    if (recipient == "self") return move_to(State::reasoning);
    return move_to(rules.find_tool(recipient) != nullptr ? State::message_start : State::answer_start);
  }

  // The body of a message to a tool is tags or, from a careless model, plain JSON.
  bool read_message_start() {
    if (!in.skip_blanks()) return false;
    if (in.rest()[0] != '{') return move_to(State::content);
    out.begin_call(recipient);
    return begin(read_json_arguments(in, out));
  }

  bool read_answer_start() {
    if (!rules.answer_schema) return move_to(State::content);
    const int marker = in.peek(after_blanks(openings));
    return marker != kWait && move_to(marker == kNone ? State::verbatim : State::content);
  }

  bool read_text(Kind kind, const Markers& ends) {
    const auto [text, marker] = in.read_until(ends);
    out.text(kind, text);
    if (marker == kWait) return false;
    out.break_text();
    if (static_cast<size_t>(marker) < openings.size()) {
      in.take({tags.block_open, markup::kCalls});
      return move_to(State::call_start);
    }
    if (has_channels) return move_to(State::header);
    in.take(ends);
    return move_to(State::answer_start);
  }

  bool read_call_start() {
    if (!in.skip_blanks()) return false;
    const bool is_mistral = !has_channels && !uses_call_tags(rules.format);
    const int marker = in.peek({"{", is_mistral ? "[~{" : tags.function_open});
    if (marker == kWait) return false;
    if (marker == kNone) return begin(read_named_call(in, out, rules));
    if (marker == 1) in.skip(is_mistral ? 1 : tags.function_open.size());
    return begin(marker == 0 || is_mistral ? read_json_call(in, out) : read_tagged_call(in, out, rules, tags));
  }

  bool begin(std::unique_ptr<CallReader> reader) {
    call = std::move(reader);
    return move_to(State::call);
  }

  bool read_call() {
    const Progress progress = call->step();
    if (progress == Progress::waiting || progress == Progress::moved) return progress == Progress::moved;
    if (progress == Progress::broken) return move_to(State::broken_call);
    if (out.in_call()) out.end_call();
    return move_to(State::after_call);
  }

  // The rest goes into the arguments as it is, so that the client can tell the model what was wrong with them.
  bool read_broken_call() {
    const auto [text, marker] = in.read_until(content_ends + Markers{tags.function_close, tags.block_close});
    if (out.in_call()) {
      out.arguments(text);
    } else {
      out.text(Kind::content, text);
    }
    if (marker == kWait) return false;
    if (out.in_call()) out.end_call();
    return move_to(State::after_call);
  }

  bool read_after_call() {
    enum { list_end, comma, function_close, block_close, brace, function_open };
    const Markers markers = after_blanks({"]", ",", tags.function_close, tags.block_close, "{", tags.function_open});
    const int marker = in.peek(markers);
    if (marker == kWait) return false;
    out.break_text();
    if (marker == kNone) return move_to(State::content);
    if (marker >= brace) return move_to(State::call_start);
    in.take(markers);
    return marker == comma || marker == function_close || move_to(State::content);
  }

  const ReplyRules rules;
  const bool has_channels;
  const markup::Tags& tags;
  const Markers openings, message_ends, content_ends, reasoning_ends;  // Those that end text begin with `openings`.
  MarkupReader in;
  EventWriter out;
  State state;
  std::string recipient;
  std::unique_ptr<CallReader> call;
};

ReplyParser::ReplyParser(ReplyRules rules) : parts_(std::make_unique<Parts>(std::move(rules))) {}
ReplyParser::ReplyParser(ReplyParser&&) noexcept = default;
ReplyParser& ReplyParser::operator=(ReplyParser&&) noexcept = default;
ReplyParser::~ReplyParser() = default;

std::vector<ReplyEvent> ReplyParser::push(std::string_view text) {
  parts_->in.append(text);
  while (parts_->step()) {
  }
  return parts_->out.take_events();
}

std::vector<ReplyEvent> ReplyParser::finish(Ending ending) {
  Parts& parts = *parts_;
  parts.in.close(ending == Ending::cut);
  while (parts.step()) {
  }
  if (ending == Ending::stop && parts.state == Parts::State::call) parts.call->stop();
  if (parts.out.in_call()) parts.out.end_call(ending == Ending::cut ? CallState::cut : CallState::malformed);
  parts.out.end_text();
  return parts.out.take_events();
}

}  // namespace yoke
