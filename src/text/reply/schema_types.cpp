#include "text/reply/schema_types.h"

#include <cmath>
#include <map>

#include "base/ascii.h"
#include "base/json.h"
#include "text/chat/request_check.h"

namespace yoke {
namespace {

class TypeFinder {
 public:
  explicit TypeFinder(const Json& root) : root_(root) {}

  // Of the value itself, or of its member `*key`.
  JsonTypes find(const Json& schema, const std::string* key) {
    if (!schema.is_object() || ++visits_ > kMaxVisits) return kAnyType;
    JsonTypes types = key != nullptr ? of_member(schema, *key) : stated(schema);
    if (const Json* reference = find_field(schema, "$ref")) {
      if (const Json* target = find_reference(root_, *reference)) types &= find(*target, key);
    }
    if (const Json* parts = find_field(schema, "allOf")) {
      for (const Json& part : *parts) types &= find(part, key);
    }
    for (const char* keyword : {"anyOf", "oneOf"}) {
      if (const Json* options = find_field(schema, keyword)) types &= of_any(*options, key);
    }
    return types;
  }

 private:
  static constexpr int kMaxVisits = 500;  // References may form cycles.

  static JsonTypes stated(const Json& schema) {
    if (const auto constant = schema.find("const"); constant != schema.end()) return type_of_value(*constant);
    JsonTypes types = 0;
    if (const Json* values = find_field(schema, "enum")) {
      for (const Json& value : *values) types |= type_of_value(value);
    } else if (const Json* names = find_field(schema, "type")) {
      types = types_named(*names);
    }
    return types != 0 ? types : kAnyType;
  }

  JsonTypes of_member(const Json& schema, const std::string& key) {
    const Json* properties = find_field(schema, "properties");
    const Json* member = properties != nullptr ? find_field(*properties, key.c_str()) : nullptr;
    if (member == nullptr) member = find_field(schema, "additionalProperties");
    return member != nullptr ? find(*member, nullptr) : kAnyType;
  }

  // Options that say nothing about a member are taken not to have it.
  JsonTypes of_any(const Json& options, const std::string* key) {
    JsonTypes types = 0;
    for (const Json& option : options) {
      if (const JsonTypes found = find(option, key); key == nullptr || found != kAnyType) types |= found;
    }
    return types != 0 ? types : kAnyType;
  }

  const Json& root_;
  int visits_ = 0;
};

}  // namespace

JsonTypes type_of_value(const Json& value) {
  if (value.is_number()) return std::trunc(value.get<double>()) == value.get<double>() ? kIntegerType : kFractionType;
  if (value.is_structured()) return value.is_array() ? kArrayType : kObjectType;
  return value.is_string() ? kStringType : value.is_boolean() ? kBooleanType : kNullType;
}

JsonTypes types_named(const Json& names) {
  static const std::map<std::string, JsonTypes> kTypes = {
      {"null", kNullType},     {"boolean", kBooleanType}, {"integer", kIntegerType}, {"number", kNumberTypes},
      {"string", kStringType}, {"array", kArrayType},     {"object", kObjectType}};
  JsonTypes types = 0;
  for (const Json& name : names) {  // A lone string is its own only item.
    const auto found = name.is_string() ? kTypes.find(name.get<std::string>()) : kTypes.end();
    if (found == kTypes.end()) return 0;
    types |= found->second;
  }
  return types;
}

const Json* find_reference(const Json& root, const Json& reference) {
  if (!reference.is_string()) return nullptr;
  const auto& text = reference.get_ref<const std::string&>();
  if (!text.starts_with('#')) return nullptr;
  try {
    const Json::json_pointer pointer(percent_decoded(text.substr(1)));
    return &root.at({pointer});  // The braces rule out a template that libc++ reports as deprecated.
  } catch (const Json::exception&) {
    return nullptr;
  }
}

JsonTypes types_of_argument(const Json& parameters, const std::string& key) {
  const JsonTypes types = TypeFinder(parameters).find(parameters, &key);
  return types != 0 ? types : kAnyType;
}

}  // namespace yoke
