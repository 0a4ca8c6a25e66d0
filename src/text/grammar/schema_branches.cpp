#include "text/grammar/schema_branches.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "base/error.h"
#include "base/json.h"

namespace yoke {
namespace {

constexpr size_t kMaxCombinations = 32;  // Of references and combinations, for one value.
constexpr size_t kMaxWork = 20'000'000;  // About the bytes of schema visited. Combinations multiply them.
constexpr size_t kMaxItems = 10'000;     // Of one keyword's list or map, which are searched linearly.

enum class Shape { lower_bound, upper_bound, least, most, number, text, list, names, schema, schemas };

const std::map<std::string, Shape> kConstraints = {
    {"minimum", Shape::lower_bound},  {"exclusiveMinimum", Shape::lower_bound},
    {"maximum", Shape::upper_bound},  {"exclusiveMaximum", Shape::upper_bound},
    {"multipleOf", Shape::number},    {"minLength", Shape::least},
    {"maxLength", Shape::most},       {"pattern", Shape::text},
    {"format", Shape::text},          {"minItems", Shape::least},
    {"maxItems", Shape::most},        {"items", Shape::schema},
    {"prefixItems", Shape::list},     {"minProperties", Shape::least},
    {"maxProperties", Shape::most},   {"properties", Shape::schemas},
    {"required", Shape::names},       {"additionalProperties", Shape::schema},
    {"propertyNames", Shape::schema}, {"enum", Shape::list}};

// Keywords that are in neither list only annotate, as JSON Schema says of unknown ones.
const std::set<std::string> kUnsupported = {"not",
                                            "if",
                                            "contains",
                                            "uniqueItems",
                                            "patternProperties",
                                            "dependencies",
                                            "dependentRequired",
                                            "dependentSchemas",
                                            "unevaluatedItems",
                                            "unevaluatedProperties",
                                            "$dynamicRef",
                                            "$recursiveRef"};

// What the value should have been, or null if it is that.
const char* unmet_shape(const Json& value, Shape shape) {
  switch (shape) {
    case Shape::least:
    case Shape::most:
      return type_of_value(value) == kIntegerType && value >= 0 ? nullptr : "a whole number of at least 0";
    case Shape::text:
      return value.is_string() ? nullptr : "a string";
    case Shape::list:
      return value.is_array() ? nullptr : "an array";
    case Shape::names:
      return value.is_array() && std::all_of(value.begin(), value.end(), std::mem_fn(&Json::is_string))
                 ? nullptr
                 : "an array of strings";
    case Shape::schema:
      return value.is_object() || value.is_boolean() ? nullptr : "an object or a boolean";
    case Shape::schemas:
      return value.is_object() ? nullptr : "an object";
    default:
      return value.is_number() ? nullptr : "a number";
  }
}

Json own_constraints(const Json& schema, const std::string& place) {
  Json branch = {{"type", kAnyType}};
  for (const auto& [keyword, value] : schema.items()) {
    if (kUnsupported.contains(keyword) && !(keyword == "uniqueItems" && value == false)) {
      refuse_schema(place, fmt::format("the keyword '{}' cannot be enforced: remove it", keyword));
    }
    const auto constraint = kConstraints.find(keyword);
    if (constraint == kConstraints.end()) continue;
    if (const char* expected = unmet_shape(value, constraint->second)) {
      refuse_schema(place, fmt::format("'{}' is {:.80}, expected {}", keyword, dump_json(value), expected));
    }
    if (value.size() > kMaxItems) {
      refuse_schema(place, fmt::format("'{}' has {} entries, expected at most {}", keyword, value.size(), kMaxItems));
    }
    branch[keyword] = value;
  }
  if (schema.contains("type")) {
    branch["type"] = types_named(schema["type"]);
    if (types_of_branch(branch) == 0) {
      refuse_schema(place,
                    fmt::format("'type' is {:.80}, expected null, boolean, integer, number, string, array or object",
                                dump_json(schema["type"])));
    }
  }
  return branch;
}

bool has(const Json& list, const Json& value) { return std::find(list.begin(), list.end(), value) != list.end(); }

Json all_of(const Json& first, const Json& second) {
  if (first == true || first == second) return second;
  return second == true ? first : Json{{"allOf", Json::array({first, second})}};
}

Json common_values(const Json& first, const Json& second) {
  Json common = Json::array();
  for (const Json& value : first) {
    if (has(second, value)) common.push_back(value);
  }
  return common;
}

Json merge_keyword(const std::string& keyword, const Json& first, const Json& second, const std::string& place) {
  if (first == second) return first;
  if (keyword == "type") return first.get<JsonTypes>() & second.get<JsonTypes>();
  if (keyword == "enum") return common_values(first, second);
  const Shape shape = kConstraints.at(keyword);
  if (shape == Shape::lower_bound || shape == Shape::least) return first < second ? second : first;
  if (shape == Shape::upper_bound || shape == Shape::most) return first < second ? first : second;
  if (shape == Shape::schema) return all_of(first, second);
  if (shape == Shape::schemas) return first;  // The caller knows more.
  if (shape != Shape::names)
    refuse_schema(place, fmt::format("two values of '{}' cannot be enforced at once", keyword));
  Json names = first;
  names.insert(names.end(), second.begin(), second.end());
  return names;
}

Json merge(const Json& first, const Json& second, const std::string& place) {
  Json merged = first;
  for (const auto& [keyword, value] : second.items()) {
    merged[keyword] = first.contains(keyword) ? merge_keyword(keyword, first[keyword], value, place) : value;
  }
  for (const Json* side : {&first, &second}) {
    if (side->contains("items") && merged.contains("prefixItems") && !side->contains("prefixItems")) {
      for (Json& item : merged["prefixItems"]) item = all_of(item, (*side)["items"]);
    }
    if (!side->contains("properties")) continue;
    for (const auto& [key, value] : (*side)["properties"].items()) {
      merged["properties"][key] = all_of(member_schema(first, key), member_schema(second, key));
    }
  }
  return merged;
}

// Those that it can still have, given its values.
JsonTypes possible_types(const Json& branch) {
  if (!branch.contains("enum")) return types_of_branch(branch);
  JsonTypes types = 0;
  for (const Json& value : branch["enum"]) types |= type_of_value(value);
  return types & types_of_branch(branch);
}

}  // namespace

void refuse_schema(const std::string& place, std::string_view reason) {
  fail<UsageError>("the schema at {:.400}: {}", place, reason);
}

JsonTypes types_of_branch(const Json& branch) { return branch["type"].get<JsonTypes>(); }

bool is_open(const Json& branch) {
  if (!branch.value("required", Json()).empty() || !branch.value("properties", Json()).empty()) return false;
  return !branch.contains("properties") || branch.contains("additionalProperties");
}

Json member_schema(const Json& branch, const std::string& key) {
  if (branch.contains("properties") && branch["properties"].contains(key)) return branch["properties"][key];
  return branch.value("additionalProperties", Json(true));
}

void SchemaBranches::spend(size_t work, const std::string& place) {
  work_ += work;
  if (work_ > kMaxWork) refuse_schema(place, "it is too large, or combines too many alternatives: simplify it");
}

std::vector<Json> SchemaBranches::of(const Json& schema, const std::string& place, size_t depth) {
  if (schema == false) return {};
  if (schema == true) return {Json{{"type", kAnyType}}};
  if (!schema.is_object())
    refuse_schema(place, fmt::format("found {:.80}, expected an object or a boolean", dump_json(schema)));
  if (depth > kMaxCombinations) refuse_schema(place, "it refers to itself without being inside an object or an array");
  spend(dump_json(schema).size() + 100, place);

  std::vector<Json> branches = {own_constraints(schema, place)};
  if (schema.contains("const")) {
    branches = both(branches, {Json{{"type", kAnyType}, {"enum", Json::array({schema["const"]})}}}, place);
  }
  if (schema.contains("$ref")) {
    const Json* target = find_reference(root_, schema["$ref"]);
    if (target == nullptr) {
      refuse_schema(place, fmt::format("'$ref' is {:.200}, expected a part of this schema, such as \"#/$defs/name\"",
                                       dump_json(schema["$ref"])));
    }
    branches = both(branches, of(*target, place, depth + 1), place);
  }
  for (const std::string keyword : {"allOf", "anyOf", "oneOf"}) {
    if (!schema.contains(keyword)) continue;
    const Json& parts = schema[keyword];
    if (!parts.is_array() || parts.empty()) refuse_schema(place, "'" + keyword + "' is not an array of schemas");
    if (keyword != "allOf") {
      std::vector<std::vector<Json>> options;
      for (const Json& part : parts) options.push_back(both(branches, of(part, place, depth + 1), place));
      if (keyword == "oneOf") require_exclusive(options, place, depth);
      branches.clear();
      for (const auto& option : options) branches.insert(branches.end(), option.begin(), option.end());
      continue;
    }
    for (const Json& part : parts) branches = both(branches, of(part, place, depth + 1), place);
  }
  return branches;
}

std::vector<Json> SchemaBranches::both(const std::vector<Json>& first, const std::vector<Json>& second,
                                       const std::string& place) {
  std::vector<Json> merged;
  for (const Json& one : first) {
    for (const Json& other : second) {
      const size_t bytes = dump_json(one).size(), other_bytes = dump_json(other).size();
      spend(bytes + other_bytes + bytes * other_bytes / 100, place);
      Json branch = merge(one, other, place);
      if (possible_types(branch) != 0) merged.push_back(std::move(branch));
    }
  }
  return merged;
}

// A grammar cannot keep a value from fitting a second option, so none may be able to.
void SchemaBranches::require_exclusive(const std::vector<std::vector<Json>>& options, const std::string& place,
                                       size_t depth) {
  for (size_t i = 0; i < options.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      for (const Json& overlap : both(options[i], options[j], place)) {
        if (lacks_required_member(overlap, place, depth)) continue;
        refuse_schema(place, fmt::format("a value might fit options {} and {} of 'oneOf' at once: use 'anyOf', or tell "
                                         "them apart by their types or a required constant",
                                         j, i));
      }
    }
  }
}

bool SchemaBranches::lacks_required_member(const Json& branch, const std::string& place, size_t depth) {
  if (types_of_branch(branch) != kObjectType || !branch.contains("required")) return false;
  return std::any_of(branch["required"].begin(), branch["required"].end(), [&](const Json& key) {
    return of(member_schema(branch, key.get<std::string>()), place, depth + 1).empty();
  });
}

}  // namespace yoke
