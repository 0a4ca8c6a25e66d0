#include "text/reply/bare_value.h"

#include <utility>

#include "base/json.h"
#include "text/reply/markup_reader.h"

namespace yoke {
namespace {

// Long enough to tell a word such as False, with blanks around it, from other text.
constexpr size_t kShortValueBytes = 16;
// An object or array that is JSON for this long is streamed as such. A later fault then makes the call malformed.
constexpr size_t kLongValueBytes = 1024;

}  // namespace

void BareValue::read_json(char byte, std::string& json) {
  if (!is_broken_ && stream_.read({&byte, 1}, json) == 1) return;
  if (stream_.state() == JsonStream::State::broken || !is_blank(byte)) is_broken_ = true;
  if (is_broken_) json += byte;
}

bool BareValue::may_be_json() const {
  if (types_ == kStringType) return false;
  if (held_.size() <= kShortValueBytes || held_json_.empty()) return true;
  const char first = held_json_[0];
  const JsonTypes likely = first == '{'   ? kObjectType
                           : first == '[' ? kArrayType
                                          : kNumberTypes | kBooleanType | kNullType;
  return !is_broken_ && first != '"' && ((types_ & likely) != 0 || (types_ & kStringType) == 0);
}

std::string BareValue::held_as_string() {
  form_ = Form::string;
  std::string json = "\"";
  append_json_escaped(json, held_);
  return json;
}

std::string BareValue::push(std::string_view text) {
  std::string json;
  for (; form_ == Form::undecided && !text.empty(); text.remove_prefix(1)) {
    held_ += text[0];
    read_json(text[0], held_json_);
    if (!may_be_json()) {
      json = held_as_string();
    } else if (held_json_.size() >= kLongValueBytes && (types_ & kStringType) == 0 &&
               (held_json_[0] == '{' || held_json_[0] == '[')) {
      form_ = Form::json;
      json = std::move(held_json_);
    }
  }
  if (form_ == Form::string) append_json_escaped(json, text);
  if (form_ == Form::json) {
    for (const char byte : text) read_json(byte, json);
  }
  return json;
}

std::string BareValue::finish() {
  if (form_ != Form::undecided) return form_ == Form::string ? "\"" : "";
  const std::string_view word = trim_blanks(held_);
  std::string json = word == "True" ? "true" : word == "False" ? "false" : word == "None" ? "null" : held_json_;
  if (is_json(json)) {
    const bool is_structured = json[0] == '{' || json[0] == '[';
    const JsonTypes type = !is_structured   ? type_of_value(Json::parse(json))
                           : json[0] == '{' ? kObjectType
                                            : kArrayType;
    // With no schema to say so, Python's words are more likely text.
    const bool is_doubtful = types_ == kAnyType && json != held_json_;
    if (type != kStringType && !is_doubtful && ((types_ & type) != 0 || (types_ & kStringType) == 0)) return json;
  }
  return held_as_string() + '"';
}

}  // namespace yoke
