#pragma once

#include <string_view>
#include <vector>

#include "text/jinja/value.h"

namespace yoke::jinja {

struct Token {
  // A statement is `{% ... %}` and an output is `{{ ... }}`. Comments leave no token.
  enum class Type { text, begin_statement, begin_output, end_tag, name, constant, punctuation, end_of_template };
  Type type;
  int line;
  Text spelling;
  Value value;  // Of text or a constant.
};

// Cuts UTF-8 into tokens that live in `arena`, as Jinja does with trim_blocks and lstrip_blocks. The last token is
// end_of_template.
std::vector<Token> tokenize(Arena& arena, std::string_view source);

// Throws the one form that every fault in a template's text takes.
template <class ErrorKind = Error, class... Args>
[[noreturn]] void fail_at(int line, fmt::format_string<Args...> message, Args&&... args) {
  fail<ErrorKind>("line {}: {}", line, fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace yoke::jinja
