#include "text/grammar/schema_rules.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "text/grammar/scalar_rules.h"

namespace yoke {
namespace {

constexpr size_t kMaxDepth = 64;
constexpr size_t kMaxMembers = 1000;  // Of an object or a tuple, whose rules form a chain.

bool is_within_bounds(const Json& value, const Json& branch, const std::string& place) {
  if (value.is_string()) {
    const Counts counts(branch, "minLength", "maxLength", place);
    const auto begins_character = [](char byte) { return (byte & 0xC0) != 0x80; };
    const size_t length = std::ranges::count_if(value.get_ref<const std::string&>(), begins_character);
    return length >= counts.least && length <= counts.most.value_or(length);
  }
  if (!value.is_number()) return true;
  const auto has = [&](const char* keyword) { return branch.contains(keyword); };
  return !(has("minimum") && value < branch["minimum"]) && !(has("maximum") && value > branch["maximum"]) &&
         !(has("exclusiveMinimum") && value <= branch["exclusiveMinimum"]) &&
         !(has("exclusiveMaximum") && value >= branch["exclusiveMaximum"]);
}

void check_member_count(size_t count, const std::string& place) {
  if (count > kMaxMembers)
    refuse_schema(place, fmt::format("it lists {} members, expected at most {}", count, kMaxMembers));
}

// A little whitespace, or none: never so much that a poor model could loop on it.
std::string blanks_rule(Ebnf& grammar) { return grammar.rule(R"("" | " " | "\n" [ \t]{0,20})"); }

}  // namespace

std::vector<Json> enum_values(const Json& branch, const std::string& place) {
  static const std::set<std::string> kChecked = {
      "type", "enum", "format", "minLength", "maxLength", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"};
  for (const auto& [keyword, value] : branch.items()) {
    if (!kChecked.contains(keyword))
      refuse_schema(place, "'" + keyword + "' cannot be enforced beside 'enum' or 'const'");
  }
  std::vector<Json> values;
  for (const Json& value : branch["enum"]) {
    if ((type_of_value(value) & types_of_branch(branch)) != 0 && is_within_bounds(value, branch, place))
      values.push_back(value);
  }
  return values;
}

SchemaRules::SchemaRules(Ebnf& grammar, const Json& root, std::string place, Rigour rigour)
    : grammar_(grammar),
      root_(root),
      place_(std::move(place)),
      rigour_(rigour),
      branches_(root),
      blanks_(blanks_rule(grammar)) {}

std::string SchemaRules::require(const Rule& rule) const {
  if (!rule) refuse_schema(place_, "no value can fit it");
  return *rule;
}

std::string SchemaRules::json_value() { return require(value(root_, place_)); }

std::vector<Json> SchemaRules::argument_branches() { return branches_.of({{"type", "object"}, {"$ref", "#"}}, place_); }

std::string SchemaRules::json_arguments() { return require(any_branch(argument_branches(), place_)); }

SchemaRules::Rule SchemaRules::value(const Json& schema, const std::string& place) {
  const auto [entry, is_new] = rules_.try_emplace(dump_json(schema));
  Rule& rule = entry->second;
  if (!is_new) {
    if (rule) reused_.insert(*rule);
    return rule;
  }
  std::string name = *(rule = grammar_.new_name());
  const size_t depth = depth_++;
  Rule body;
  try {
    if (depth > kMaxDepth) refuse_schema(place, fmt::format("it is nested more than {} deep", kMaxDepth));
    body = any_branch(branches_.of(schema, place), place);
    if (!body && reused_.contains(name)) refuse_schema(place, "no value can fit it");
  } catch (const UsageError&) {
    if (rigour_ == Rigour::strict || schema == true) throw;
    depth_ = 0;
    body = value(true, place);
  }
  depth_ = depth;
  if (!body) return rule = std::nullopt;
  grammar_.define(name, *body);
  return name;
}

SchemaRules::Rule SchemaRules::any_branch(const std::vector<Json>& branches, const std::string& place) {
  std::vector<std::string> options;
  for (const Json& branch : branches) add_options(branch, place, options);
  return options.empty() ? Rule() : any_of(options);
}

void SchemaRules::add_options(const Json& branch, const std::string& place, std::vector<std::string>& options) {
  if (branch.contains("enum")) {
    for (const Json& value : enum_values(branch, place)) options.push_back(literal(dump_json(value)));
    return;
  }
  const auto allows = [&](JsonTypes types) { return (types_of_branch(branch) & types) != 0; };
  const auto add = [&](const Rule& rule) {
    if (rule) options.push_back(*rule);
  };
  if (allows(kNullType)) add(literal("null"));
  if (allows(kBooleanType)) add(R"("true" | "false")");
  if (allows(kNumberTypes)) add(number_rule(grammar_, branch, place));
  if (allows(kStringType)) add(json_string_rule(grammar_, branch, place));
  if (allows(kArrayType)) add(array(branch, place));
  if (allows(kObjectType)) add(object(branch, place));
}

SchemaRules::Rule SchemaRules::array(const Json& branch, const std::string& place) {
  const Counts counts(branch, "minItems", "maxItems", place);
  const Json prefix = branch.value("prefixItems", Json::array());
  check_member_count(prefix.size(), place);
  // The first items one by one, and then a repetition, which always has one before it.
  std::vector<std::string> first;
  Rule item;
  for (size_t i = 0; i <= std::max<size_t>(prefix.size(), 1); ++i) {
    item = i < prefix.size() ? value(prefix[i], fmt::format("{}/prefixItems/{}", place, i))
                             : value(branch.value("items", Json(true)), place + "/items");
    if (i == counts.most) item.reset();
    if (!item || i == std::max<size_t>(prefix.size(), 1)) break;
    first.push_back(*item);
  }
  if (counts.is_empty() || (!item && first.size() < counts.least)) return std::nullopt;

  const std::string comma = R"("," )" + blanks_ + " ";
  const auto beyond_first = [&](size_t count) { return count - std::min(count, first.size()); };
  const auto most = counts.most ? std::optional(beyond_first(*counts.most)) : std::nullopt;
  std::string rest = item ? repeated(comma + *item, beyond_first(counts.least), most) : literal("");
  for (size_t i = first.size(); i-- > 0;) {
    const std::string items = (i > 0 ? comma : blanks_ + " ") + first[i] + " " + rest;
    rest = grammar_.rule(i < counts.least ? items : R"("" | )" + items);
  }
  return grammar_.rule(fmt::format(R"("[" {} {} "]")", rest, blanks_));
}

std::optional<std::vector<SchemaRules::Member>> SchemaRules::members(const Json& branch, const std::string& place,
                                                                     const MemberRule& rule_of) {
  const Json properties = branch.value("properties", Json::object()), names = branch.value("required", Json::array());
  const auto required = names.get<std::set<std::string>>();
  std::vector<std::string> keys;
  for (const auto& [key, schema] : properties.items()) keys.push_back(key);
  check_member_count(std::max(keys.size(), required.size()), place);
  std::ranges::copy_if(required, std::back_inserter(keys), [&](const auto& key) { return !properties.contains(key); });

  const Counts counts(branch, "minProperties", "maxProperties", place);
  if (counts.least > required.size() || counts.most.value_or(keys.size()) < keys.size() ||
      (branch.contains("propertyNames") && !keys.empty())) {
    refuse_schema(place,
                  "'minProperties', 'maxProperties' and 'propertyNames' cannot be enforced on listed "
                  "properties: use 'required'");
  }
  std::vector<Member> list;
  for (const std::string& key : keys) {
    const Rule rule = rule_of(key, member_schema(branch, key), place + "/properties/" + key);
    if (rule) list.push_back({key, *rule, required.contains(key)});
    if (!rule && required.contains(key)) return std::nullopt;
  }
  return list;
}

SchemaRules::Rule SchemaRules::object(const Json& branch, const std::string& place) {
  if (is_open(branch)) return open_object(branch, place);
  const auto list =
      members(branch, place, [&](const auto&, const Json& schema, const auto& at) { return value(schema, at); });
  if (!list) return std::nullopt;
  // The members from one on: as the first in the object, and after another.
  std::string opening = literal(""), rest = literal("");
  for (auto member = list->rbegin(); member != list->rend(); ++member) {
    const std::string text =
        fmt::format(R"({} {} " "? {} {})", blanks_, literal(dump_json(member->key) + ":"), member->rule, rest);
    opening = member->is_required ? text : text + " | " + grammar_.rule(opening);
    rest = grammar_.rule(R"("," )" + text + (member->is_required ? "" : " | " + rest));
  }
  return grammar_.rule(fmt::format(R"("{{" ({}) {} "}}")", opening, blanks_));
}

SchemaRules::Rule SchemaRules::open_object(const Json& branch, const std::string& place) {
  const Counts counts(branch, "minProperties", "maxProperties", place);
  // Keys may repeat, and then count once.
  if (counts.least > 1) refuse_schema(place, "'minProperties' above 1 cannot be enforced: use 'required'");
  const Json names = {{"type", "string"}, {"allOf", Json::array({branch.value("propertyNames", Json(true))})}};
  const Rule key = value(names, place + "/propertyNames");
  const Rule item = value(branch.value("additionalProperties", Json(true)), place + "/additionalProperties");
  if (!key || !item || counts.most == 0) return counts.least == 0 ? literal("{}") : Rule();
  const std::string member = grammar_.rule(fmt::format(R"({} {} ":" " "? {})", blanks_, *key, *item));
  const std::string others =
      repeated(R"("," )" + member, 0, counts.most ? std::optional(*counts.most - 1) : std::nullopt);
  return grammar_.rule(fmt::format(R"("{{" ({} {}){} {} "}}")", member, others, counts.least == 0 ? "?" : "", blanks_));
}

}  // namespace yoke
