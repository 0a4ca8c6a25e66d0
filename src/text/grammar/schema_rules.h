#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "text/grammar/ebnf.h"
#include "text/grammar/schema_branches.h"
#include "text/reply/markup.h"

namespace yoke {

// Writes the rules for one JSON schema. All that they match fits the schema, but not the reverse: members come in the
// order of "properties", and an object that lists some has no others.
class SchemaRules {
 public:
  enum class Rigour {
    strict,   // What cannot be enforced is a UsageError.
    lenient,  // A value whose schema cannot be enforced may be anything.
  };

  // `place` is the path of `root` in the request.
  SchemaRules(Ebnf& grammar, const Json& root, std::string place, Rigour rigour);

  // Each returns the name of a rule.
  std::string json_value();
  std::string json_arguments();
  // The parameter tags of a call, each with a line break after it.
  std::string tagged_arguments(const markup::Tags& tags);

 private:
  using Rule = std::optional<std::string>;  // Empty if no value fits.
  struct Member {
    std::string key, rule;
    bool is_required;
  };
  using MemberRule = std::function<Rule(const std::string& key, const Json& schema, const std::string& place)>;

  std::string require(const Rule& rule) const;
  std::vector<Json> argument_branches();
  Rule value(const Json& schema, const std::string& place);
  Rule any_branch(const std::vector<Json>& branches, const std::string& place);
  void add_options(const Json& branch, const std::string& place, std::vector<std::string>& options);
  Rule array(const Json& branch, const std::string& place);
  Rule object(const Json& branch, const std::string& place);
  Rule open_object(const Json& branch, const std::string& place);
  std::optional<std::vector<Member>> members(const Json& branch, const std::string& place, const MemberRule& rule_of);

  Rule tagged_object(const Json& branch, const markup::Tags& tags);
  Rule bare_value(const Json& schema, JsonTypes read_as, const std::string& place, const markup::Tags& tags);

  Ebnf& grammar_;
  const Json& root_;
  std::string place_;
  Rigour rigour_;
  SchemaBranches branches_;
  std::string blanks_;
  std::map<std::string, Rule> rules_;  // By the schema's text.
  std::set<std::string> reused_;       // Names that were found there.
  size_t depth_ = 0;
};

// The values of a branch's "enum" that are of its types.
std::vector<Json> enum_values(const Json& branch, const std::string& place);

}  // namespace yoke
