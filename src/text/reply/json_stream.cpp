#include "text/reply/json_stream.h"

#include "base/error.h"
#include "base/json.h"
#include "text/reply/markup_reader.h"

namespace yoke {
namespace {

bool is_in_word(char byte) {
  return (byte >= '0' && byte <= '9') || (byte >= 'a' && byte <= 'z') || byte == '-' || byte == '+' || byte == '.' ||
         byte == 'E';
}

}  // namespace

bool is_json(std::string_view text) {
  if (!SortedJson::accept(text)) return false;
  try {
    parse_sorted_json(text, "the text");
    return true;
  } catch (const Error&) {
    return false;  // Nested too deeply.
  }
}

void append_json_escaped(std::string& json, std::string_view text) {
  constexpr std::string_view kRaw = "\"\\\n\r\t", kLetters = "\"\\nrt";
  for (const char byte : text) {
    if (const size_t index = kRaw.find(byte); index != std::string_view::npos) {
      json.append({'\\', kLetters[index]});
    } else if (static_cast<unsigned char>(byte) < 0x20) {
      json += fmt::format("\\u{:04x}", static_cast<int>(byte));
    } else {
      json += byte;
    }
  }
}

size_t JsonStream::read(std::string_view text, std::string& json) {
  size_t used = 0;
  while (used < text.size() && state_ == State::reading) used += step(text[used], json);
  return used;
}

bool JsonStream::step(char byte, std::string& json) {
  if (expect_ == Expect::string || expect_ == Expect::escape) {
    step_in_string(byte, json);
    return true;
  }
  if (expect_ == Expect::word && !is_in_word(byte)) {
    end_value();
    if (!SortedJson::accept(word_)) state_ = State::broken;
    return false;
  }
  if (is_blank(byte) && closers_.empty()) return true;
  if (!is_blank(byte) && !step_between_tokens(byte)) {
    state_ = State::broken;
    return false;
  }
  json += byte;
  return true;
}

void JsonStream::step_in_string(char byte, std::string& json) {
  if (expect_ == Expect::escape) {
    expect_ = Expect::string;
    if (std::string_view("\"\\/bfnrtu").find(byte) != std::string_view::npos) {
      json += byte;
      return;
    }
    json += '\\';
  }
  if (byte != '"' && byte != '\\') return append_json_escaped(json, {&byte, 1});
  json += byte;
  if (byte == '\\') {
    expect_ = Expect::escape;
  } else if (in_key_) {
    expect_ = Expect::colon;
  } else {
    end_value();
  }
}

bool JsonStream::step_between_tokens(char byte) {
  const bool may_end =
      expect_ == Expect::value_or_end || expect_ == Expect::key_or_end || expect_ == Expect::comma_or_end;
  if (may_end && byte == closers_.back()) {
    closers_.pop_back();
    end_value();
    return true;
  }
  switch (expect_) {
    case Expect::word:
      word_ += byte;
      return true;
    case Expect::key:
    case Expect::key_or_end:
      in_key_ = true;
      expect_ = Expect::string;
      return byte == '"';
    case Expect::colon:
      expect_ = Expect::value;
      return byte == ':';
    case Expect::comma_or_end:
      expect_ = closers_.back() == '}' ? Expect::key : Expect::value;
      return byte == ',';
    default:
      return begin_value(byte);
  }
}

bool JsonStream::begin_value(char byte) {
  if (byte == '{' || byte == '[') {
    closers_ += byte == '{' ? '}' : ']';
    expect_ = byte == '{' ? Expect::key_or_end : Expect::value_or_end;
  } else if (byte == '"') {
    in_key_ = false;
    expect_ = Expect::string;
  } else {
    word_ = byte;
    expect_ = Expect::word;
    return is_in_word(byte);
  }
  return true;
}

void JsonStream::end_value() {
  expect_ = Expect::comma_or_end;
  if (closers_.empty()) state_ = State::complete;
}

}  // namespace yoke
