#pragma once

#include <string>
#include <string_view>

namespace yoke {

// Whether parse_json reads `text`, with nothing that only Python would write.
bool is_json(std::string_view text);

// Appends `text` as the inside of a JSON string. It may be any part of a UTF-8 text.
void append_json_escaped(std::string& json, std::string_view text);

// Finds where one JSON value ends, or stops being JSON, as it arrives. It mends what models often get wrong inside
// strings: raw line breaks and tabs, and backslashes that begin no escape.
class JsonStream {
 public:
  enum class State { reading, complete, broken };

  // Appends the value's next part to `json`, and returns how many bytes of `text` that was. Reading stops after the
  // value or before a fault. Blanks before the value are dropped, and a lone number or word ends only with what
  // follows.
  size_t read(std::string_view text, std::string& json);
  State state() const { return state_; }

 private:
  enum class Expect { value, value_or_end, key, key_or_end, colon, comma_or_end, string, escape, word };

  // These return whether `byte` was used.
  bool step(char byte, std::string& json);
  bool step_between_tokens(char byte);
  void step_in_string(char byte, std::string& json);
  bool begin_value(char byte);
  void end_value();

  State state_ = State::reading;
  Expect expect_ = Expect::value;
  std::string closers_;  // Of the open objects and arrays.
  std::string word_;     // A number, true, false or null.
  bool in_key_ = false;
};

}  // namespace yoke
