#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace yoke {

// An element of a rule that matches exactly `text`.
std::string literal(std::string_view text);
// One element that matches any of `options`, of which there is at least one.
std::string any_of(const std::vector<std::string>& options);
// One element that matches `element` from `least` to `most` times.
std::string repeated(const std::string& element, size_t least, std::optional<size_t> most);

// A grammar in XGrammar's notation, written rule by rule. Throws a UsageError if it grows too large to compile.
class Ebnf {
 public:
  // Returns the name of a rule with this body. Equal bodies share one.
  // `pattern_length` is the unrolled length of a Regex in it.
  std::string rule(const std::string& body, size_t pattern_length = 0);
  // The same, where each $ in the body stands for the rule itself.
  std::string recursive_rule(const std::string& body);
  // The same, but the rule ends as soon as it can after `most` characters.
  std::string shortened_rule(const std::string& body, size_t most);
  // For other rules that refer to themselves.
  std::string new_name();
  void define(const std::string& name, const std::string& body);

  // A rule for any text, perhaps empty, that holds none of `markers`.
  std::string text_without(const std::vector<std::string>& markers);
  // Takes in a whole grammar as XGrammar prints it, and returns the new name of its root.
  std::string include(const std::string& grammar);

  std::string with_root(const std::string& body) const { return "root ::= " + body + "\n" + text_; }

  // For giving up on a schema halfway: roll_back() forgets the rules that were made after the mark.
  struct Mark {
    size_t bytes, rules, pattern_length;
  };
  Mark mark() const { return {text_.size(), count_, pattern_length_}; }
  void roll_back(const Mark& mark);

 private:
  void append(std::string_view text);

  std::string text_;
  std::map<std::string, std::string> names_;  // By body.
  size_t count_ = 0, pattern_length_ = 0;
};

}  // namespace yoke
