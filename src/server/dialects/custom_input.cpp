#include "server/dialects/custom_input.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"

namespace yoke::server {
namespace {

// The offset just past the opening quote of the string, or 0 if the arguments do not begin that way.
size_t find_start(std::string_view arguments) {
  size_t at = 0;
  for (const std::string& expected :
       {std::string("{"), fmt::format("\"{}\"", kCustomInputKey), std::string(":"), std::string("\"")}) {
    at = arguments.find_first_not_of(" \t\r\n", at);
    if (at == std::string_view::npos || !arguments.substr(at).starts_with(expected)) return 0;
    at += expected.size();
  }
  return at;
}

// Of the escape that `text` begins with. The two halves of a surrogate pair count as one.
size_t escape_length(std::string_view text) {
  if (text.size() < 2 || text[1] != 'u') return 2;
  const bool is_first_half = text.size() >= 4 && (text[2] == 'd' || text[2] == 'D') &&
                             std::string_view("89abAB").find(text[3]) != std::string_view::npos;
  return is_first_half ? 12 : 6;
}

// One that JSON does not know stays as it is.
std::string unescape(std::string_view escape) {
  const Json value = Json::parse(fmt::format("\"{}\"", escape), nullptr, false);
  return value.is_string() ? value.get<std::string>() : std::string(escape);
}

}  // namespace

std::string CustomInput::push(std::string_view arguments) {
  arguments_ += arguments;
  if (next_ == 0) next_ = find_start(arguments_);
  std::string text;
  while (next_ != 0 && !is_closed_ && next_ < arguments_.size()) {
    const std::string_view rest = std::string_view(arguments_).substr(next_);
    const size_t length = rest[0] == '\\' ? escape_length(rest) : 1;
    if (length > rest.size()) break;
    is_closed_ = rest[0] == '"';
    if (!is_closed_) text += length == 1 ? std::string(1, rest[0]) : unescape(rest.substr(0, length));
    next_ += length;
  }
  return text;
}

std::string CustomInput::finish() {
  if (next_ != 0) return "";
  try {
    const Json arguments = parse_json(arguments_, "the arguments");
    auto found = arguments.find(kCustomInputKey);
    if (arguments.is_object() && arguments.size() == 1) found = arguments.begin();
    return found != arguments.end() && found->is_string() ? found->get<std::string>() : arguments_;
  } catch (const Error&) {
    return arguments_;
  }
}

}  // namespace yoke::server
