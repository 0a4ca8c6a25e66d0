#pragma once

#include <string>
#include <string_view>

#include "text/reply/json_stream.h"
#include "text/reply/schema_types.h"

namespace yoke {

// Turns a value that stands bare between tags into JSON, as it arrives. It is read as JSON if the schema allows more
// than a string and it is JSON, or one of Python's True, False and None. Anything else is a string, byte for byte.
class BareValue {
 public:
  explicit BareValue(JsonTypes types) : types_(types) {}

  // These return the next part of the JSON.
  std::string push(std::string_view text);
  std::string finish();

 private:
  enum class Form { undecided, string, json };

  void read_json(char byte, std::string& json);
  bool may_be_json() const;
  std::string held_as_string();

  JsonTypes types_;
  Form form_ = Form::undecided;
  std::string held_;       // While undecided: the text,
  std::string held_json_;  // and the same as JSON.
  JsonStream stream_;
  bool is_broken_ = false;
};

}  // namespace yoke
