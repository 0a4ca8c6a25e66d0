// The reader of calls whose arguments stand between tags.
#include <optional>
#include <utility>

#include "text/reply/bare_value.h"
#include "text/reply/call_reader.h"

namespace yoke {
namespace {

std::string without_entities(std::string_view name) {
  static constexpr std::array<std::pair<std::string_view, char>, 5> kEntities = {
      {{"&amp;", '&'}, {"&quot;", '"'}, {"&#39;", '\''}, {"&lt;", '<'}, {"&gt;", '>'}}};
  std::string plain;
  while (!name.empty()) {
    std::pair<std::string_view, char> next = {name.substr(0, 1), name[0]};
    for (const auto& entity : kEntities) {
      if (name.starts_with(entity.first)) next = entity;
    }
    plain += next.second;
    name.remove_prefix(next.first.size());
  }
  return plain;
}

// A value may itself hold its closing tag, so that tag counts only before another of the call's. The last two ends
// are for a model that leaves the tag out.
Markers value_ends(const markup::Tags& tags) {
  Markers ends;
  for (const std::string& padding : {tags.padding, std::string()}) {
    for (const std::string& next :
         {tags.parameter_open, tags.function_close, tags.block_close, markup::kEndOfMessage}) {
      ends.push_back(padding + tags.parameter_close + "~" + next);
    }
  }
  ends.push_back("\n" + tags.function_close + "~" + tags.block_close);
  if (&tags == &markup::kAtemTags) ends.push_back(markup::kNextMessage);
  return ends;
}

class TaggedCallReader : public CallReader {
 public:
  TaggedCallReader(MarkupReader& in, EventWriter& out, const ReplyRules& rules, const markup::Tags& tags)
      : in_(in),
        out_(out),
        rules_(rules),
        tags_(tags),
        name_ends_{tags.name_end, "\n"},
        value_ends_(value_ends(tags)),
        value_close_{"~" + tags.parameter_close},
        body_{tags.parameter_open, tags.function_close, tags.block_close, markup::kEndOfMessage} {}

  Progress step() override {
    switch (part_) {
      case Part::function_name:
      case Part::parameter_name:
        return read_name();
      case Part::body:
        return read_body();
      case Part::padding:
        return in_.take({tags_.padding}) == MarkupReader::kWait ? Progress::waiting : move_to(Part::value);
      case Part::value:
        return read_value();
      case Part::json:
        return json_->step();
    }
    return Progress::broken;
  }

  void stop() override {
    if (part_ == Part::value && in_.peek(value_close_) == 0) end_value();
    if (part_ == Part::body) close_arguments();
  }

 private:
  enum class Part { function_name, body, parameter_name, padding, value, json };

  Progress move_to(Part part) {
    part_ = part;
    return Progress::moved;
  }

  Progress read_name() {
    const auto [text, marker] = in_.read_until(name_ends_);
    name_ += text;
    if (marker == MarkupReader::kWait) return Progress::waiting;
    if (marker == 0) in_.take(name_ends_);
    std::string name(trim_blanks(std::exchange(name_, {})));
    if (&tags_ == &markup::kAtemTags) name = without_entities(name);
    if (part_ == Part::function_name) {
      if (name.empty()) return Progress::broken;
      tool_ = rules_.find_tool(name);
      out_.begin_call(std::move(name));
      return move_to(Part::body);
    }
    std::string json = out_.has_arguments() ? ", \"" : "{\"";
    append_json_escaped(json, name);
    out_.arguments(json + "\": ");
    value_.emplace(tool_ != nullptr ? types_of_argument(*tool_->parameters, name) : kAnyType);
    return move_to(Part::padding);
  }

  Progress read_body() {
    if (!in_.skip_blanks()) return Progress::waiting;
    if (!out_.has_arguments() && in_.rest()[0] == '{') {
      json_ = read_json_arguments(in_, out_);
      return move_to(Part::json);
    }
    const int marker = in_.peek(body_);
    if (marker < 0) return marker == MarkupReader::kWait ? Progress::waiting : Progress::broken;
    if (body_[marker] == tags_.parameter_open) {
      in_.take(body_);
      return move_to(Part::parameter_name);
    }
    close_arguments();
    return Progress::done;
  }

  Progress read_value() {
    const auto [text, marker] = in_.read_until(value_ends_);
    out_.arguments(value_->push(text));
    if (marker == MarkupReader::kWait) return Progress::waiting;
    if (value_ends_[marker] == markup::kNextMessage) return Progress::broken;
    end_value();
    return Progress::moved;
  }

  void end_value() {
    in_.take(value_close_);
    out_.arguments(value_->finish());
    part_ = Part::body;
  }

  void close_arguments() { out_.arguments(out_.has_arguments() ? "}" : "{}"); }

  MarkupReader& in_;
  EventWriter& out_;
  const ReplyRules& rules_;
  const markup::Tags& tags_;
  const Markers name_ends_, value_ends_, value_close_, body_;
  Part part_ = Part::function_name;
  std::string name_;
  const Tool* tool_ = nullptr;
  std::optional<BareValue> value_;
  std::unique_ptr<CallReader> json_;  // For a model that writes JSON inside the function's tags.
};

}  // namespace

std::unique_ptr<CallReader> read_tagged_call(MarkupReader& in, EventWriter& out, const ReplyRules& rules,
                                             const markup::Tags& tags) {
  return std::make_unique<TaggedCallReader>(in, out, rules, tags);
}

}  // namespace yoke
