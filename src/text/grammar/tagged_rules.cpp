// The rules for arguments that stand bare between tags. They must mean to BareValue what they mean to the schema.
#include "base/error.h"
#include "base/json.h"
#include "text/grammar/scalar_rules.h"
#include "text/grammar/schema_rules.h"
#include "text/reply/bare_value.h"
#include "text/reply/markup_reader.h"

namespace yoke {
namespace {

std::vector<std::string> value_ends(const markup::Tags& tags) {
  return {tags.parameter_close, tags.block_close, markup::kEndOfMessage};
}

std::string parameter(const markup::Tags& tags, const std::string& name, const std::string& value) {
  return fmt::format("{} {} {} {} {}", literal(tags.parameter_open), name, literal(tags.name_end + tags.padding), value,
                     literal(tags.padding + tags.parameter_close + "\n"));
}

bool reads_back(const Json& value, const std::string& text, JsonTypes types, const markup::Tags& tags) {
  for (const std::string& end : value_ends(tags)) {
    if (text.find(end) != std::string::npos) return false;
  }
  BareValue reader(types);
  std::string json = reader.push(text);
  json += reader.finish();
  return is_json(json) && Json::parse(json) == value;
}

}  // namespace

std::string SchemaRules::tagged_arguments(const markup::Tags& tags) {
  std::vector<std::string> options;
  for (const Json& branch : argument_branches()) {
    if (const Rule rule = tagged_object(branch, tags)) options.push_back(*rule);
  }
  return require(options.empty() ? Rule() : grammar_.rule(any_of(options)));
}

SchemaRules::Rule SchemaRules::tagged_object(const Json& branch, const markup::Tags& tags) {
  const auto value_of = [&](const std::string& key, const Json& schema, const std::string& place) -> Rule {
    try {
      return bare_value(schema, types_of_argument(root_, key), place, tags);
    } catch (const UsageError&) {
      if (rigour_ == Rigour::strict) throw;
      return grammar_.text_without(value_ends(tags));
    }
  };
  if (branch.contains("enum"))
    refuse_schema(place_, "this model's calls cannot be held to 'enum' or 'const' as a whole");
  const auto list = members(branch, place_, value_of);
  if (!list) return std::nullopt;
  if (is_open(branch)) {
    if (branch.contains("propertyNames") || branch.contains("maxProperties")) {
      refuse_schema(place_,
                    "this model's calls cannot be held to 'propertyNames' or 'maxProperties': list the properties");
    }
    const Rule value = value_of("", member_schema(branch, ""), place_ + "/additionalProperties");
    return value ? repeated(parameter(tags, R"([a-zA-Z0-9_$.:/@\-]+)", *value), 0, std::nullopt) : literal("");
  }
  std::string sequence = literal("");
  for (const Member& member : *list) {
    const std::string& key = member.key;
    if (key.find_first_of("<>\"&\r\n") != std::string::npos || trim_blanks(key) != key) {
      refuse_schema(place_, fmt::format("the name {:.80} cannot stand in a tag of this model's calls: rename it",
                                        dump_json(key)));
    }
    sequence += " " + grammar_.rule(parameter(tags, literal(key), member.rule)) + (member.is_required ? "" : "?");
  }
  return sequence;
}

SchemaRules::Rule SchemaRules::bare_value(const Json& schema, JsonTypes read_as, const std::string& place,
                                          const markup::Tags& tags) {
  // A string that looks like a number, an array or an object would then be read as one.
  const bool is_ambiguous = (read_as & (kNumberTypes | kArrayType | kObjectType)) != 0;
  std::string any_text = grammar_.text_without(value_ends(tags));
  std::vector<std::string> options;
  for (Json& branch : branches_.of(schema, place)) {
    if (branch == Json{{"type", kAnyType}}) return any_text;
    if (branch.contains("enum")) {
      for (const Json& value : enum_values(branch, place)) {
        const std::string text = value.is_string() ? value.get<std::string>() : dump_json(value);
        if (!reads_back(value, text, read_as, tags)) {
          refuse_schema(place,
                        fmt::format("the value {:.80} would be misread in this model's calls", dump_json(value)));
        }
        options.push_back(literal(text));
      }
      continue;
    }
    const JsonTypes types = types_of_branch(branch);
    if ((types & kStringType) != 0 && !constrains_strings(branch)) {
      options.push_back(is_ambiguous ? R"("" | [^0-9\-\[{< \t\r\n] )" + any_text : any_text);
    } else if ((types & kStringType) != 0) {
      if (is_ambiguous)
        refuse_schema(place, "a constrained string cannot be told from the other types in this model's calls");
      if (const Rule rule = bare_string_rule(grammar_, branch, place)) options.push_back(*rule);
    }
    branch["type"] = types & ~kStringType;
    add_options(branch, place, options);
  }
  return options.empty() ? Rule() : grammar_.rule(any_of(options));
}

}  // namespace yoke
