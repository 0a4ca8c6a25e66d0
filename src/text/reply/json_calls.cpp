// The readers of calls whose arguments are JSON.
#include <optional>

#include "base/json.h"
#include "text/reply/call_reader.h"
#include "text/reply/json_stream.h"

namespace yoke {
namespace {

using Progress = CallReader::Progress;

Progress read_value(MarkupReader& in, JsonStream& stream, std::string& json) {
  in.skip(stream.read(in.rest(), json));
  if (stream.state() == JsonStream::State::reading) return Progress::waiting;
  return stream.state() == JsonStream::State::complete ? Progress::done : Progress::broken;
}

std::optional<std::string> decode_string(const std::string& json) {
  if (!json.starts_with('"') || !is_json(json)) return std::nullopt;
  return Json::parse(json).get<std::string>();
}

class ArgumentsReader : public CallReader {
 public:
  ArgumentsReader(MarkupReader& in, EventWriter& out) : in_(in), out_(out) {}

  Progress step() override {
    if (!out_.has_arguments()) {
      if (!in_.skip_blanks()) return Progress::waiting;
      if (in_.rest()[0] != '{') return Progress::broken;
    }
    std::string json;
    const Progress progress = read_value(in_, stream_, json);
    out_.arguments(json);
    if (progress == Progress::done) out_.end_call();
    return progress;
  }

  void stop() override {
    if (!out_.has_arguments()) out_.arguments("{}");
  }

 private:
  MarkupReader& in_;
  EventWriter& out_;
  JsonStream stream_;
};

class NamedCallReader : public CallReader {
 public:
  NamedCallReader(MarkupReader& in, EventWriter& out, const ReplyRules& rules)
      : in_(in), out_(out), rules_(rules), arguments_(in, out) {}

  Progress step() override {
    if (out_.in_call()) return arguments_.step();
    enum { arguments, id, brace, next_call };
    static const Markers kEnds = {markup::kArguments, markup::kCallId, "{", markup::kCalls};
    const auto [text, marker] = in_.read_until(kEnds);
    if (!in_id_) name_ += text;
    if (marker == MarkupReader::kWait) return Progress::waiting;
    if (marker == next_call) {
      stop();
      return Progress::broken;
    }
    if (marker != brace) in_.take(kEnds);
    in_id_ = marker == id;
    if (in_id_) return Progress::moved;
    if (trim_blanks(name_).empty()) return Progress::broken;
    out_.begin_call(std::string(trim_blanks(name_)));
    return Progress::moved;
  }

  void stop() override {
    const Tool* tool = rules_.find_tool(trim_blanks(name_));
    if (!out_.in_call() && tool == nullptr) return out_.text(ReplyEvent::Kind::content, name_);
    if (!out_.in_call()) out_.begin_call(tool->name);
    arguments_.stop();
  }

 private:
  MarkupReader& in_;
  EventWriter& out_;
  const ReplyRules& rules_;
  ArgumentsReader arguments_;
  std::string name_;
  bool in_id_ = false;
};

// The arguments are streamed if the name comes first. What proves to be no call at all is shown as content.
class JsonCallReader : public CallReader {
 public:
  JsonCallReader(MarkupReader& in, EventWriter& out) : in_(in), out_(out), arguments_(in, out) {}

  Progress step() override {
    const std::string_view before = in_.rest();
    const Progress progress = advance();
    if (!name_) text_ += before.substr(0, before.size() - in_.rest().size());
    if (progress == Progress::done || progress == Progress::broken) conclude(progress == Progress::done);
    return progress;
  }

  void stop() override { conclude(false); }

 private:
  enum class Part { opening, separator, key, colon, value_start, value, arguments };

  Progress move_to(Part part) {
    part_ = part;
    stream_ = {};
    json_.clear();
    return Progress::moved;
  }

  Progress advance() {
    if (part_ == Part::key || part_ == Part::value) return read_key_or_value();
    if (part_ == Part::arguments) {
      const Progress progress = arguments_.step();
      return progress == Progress::done ? move_to(Part::separator) : progress;
    }
    if (!in_.skip_blanks()) return Progress::waiting;
    const char next = in_.rest()[0];
    if (part_ == Part::value_start) {
      return move_to(holds_arguments() && out_.in_call() && next == '{' ? Part::arguments : Part::value);
    }
    if (part_ == Part::separator && next == '"') return move_to(Part::key);
    const std::string_view expected = part_ == Part::opening ? "{" : part_ == Part::colon ? ":" : ",}";
    if (expected.find(next) == std::string_view::npos) return Progress::broken;
    in_.skip(1);
    return next == '}' ? Progress::done : move_to(next == ':' ? Part::value_start : Part::separator);
  }

  Progress read_key_or_value() {
    if (const Progress progress = read_value(in_, stream_, json_); progress != Progress::done) return progress;
    const std::optional<std::string> text = decode_string(json_);
    if (part_ == Part::key) {
      key_ = text.value_or("");
      return move_to(Part::colon);
    }
    if (holds_arguments()) {  // Some models write them as a string, as the API does.
      held_arguments_ = trim_blanks(text.value_or(json_));
      if (held_arguments_->empty() || held_arguments_ == "null") held_arguments_ = "{}";
    } else if (key_ == "name" && text && !text->empty() && !name_) {
      name_ = text;
      out_.begin_call(*name_);
    }
    if (out_.in_call() && held_arguments_) {
      out_.arguments(*held_arguments_);
      out_.end_call();
    }
    return move_to(Part::separator);
  }

  bool holds_arguments() const { return key_ == "arguments" || key_ == "parameters"; }

  void conclude(bool is_closed) {
    if (!name_) out_.text(ReplyEvent::Kind::content, text_);
    if (out_.in_call() && !out_.has_arguments()) out_.arguments(is_closed ? "{}" : json_);
  }

  MarkupReader& in_;
  EventWriter& out_;
  ArgumentsReader arguments_;
  Part part_ = Part::opening;
  JsonStream stream_;
  std::string json_;  // Of the key or value being read.
  std::string key_;
  std::optional<std::string> name_, held_arguments_;
  std::string text_;  // All that was read, until there is a name.
};

}  // namespace

std::unique_ptr<CallReader> read_json_call(MarkupReader& in, EventWriter& out) {
  return std::make_unique<JsonCallReader>(in, out);
}

std::unique_ptr<CallReader> read_named_call(MarkupReader& in, EventWriter& out, const ReplyRules& rules) {
  return std::make_unique<NamedCallReader>(in, out, rules);
}

std::unique_ptr<CallReader> read_json_arguments(MarkupReader& in, EventWriter& out) {
  return std::make_unique<ArgumentsReader>(in, out);
}

}  // namespace yoke
