// Rules for the numbers and strings that a branch of a schema allows. Each is empty if there are none.
#pragma once

#include <optional>
#include <string>

#include "base/json_fwd.h"
#include "text/grammar/ebnf.h"

namespace yoke {

// From the pair of keywords such as minLength and maxLength.
struct Counts {
  Counts(const Json& branch, const char* least_keyword, const char* most_keyword, const std::string& place);
  bool is_empty() const { return most && *most < least; }

  size_t least = 0;
  std::optional<size_t> most;
};

std::optional<std::string> number_rule(Ebnf& grammar, const Json& branch, const std::string& place);

// With its quotes.
std::optional<std::string> json_string_rule(Ebnf& grammar, const Json& branch, const std::string& place);

bool constrains_strings(const Json& branch);
// For a constrained string that stands bare between tags. It never holds a <, which could begin the closing tag.
std::optional<std::string> bare_string_rule(Ebnf& grammar, const Json& branch, const std::string& place);

}  // namespace yoke
