#include "text/chat/request_field.h"

namespace yoke {
namespace {

using Type = Json::value_t;

const char* type_phrase(Type type) {
  switch (type) {
    case Type::null:
      return "null";
    case Type::object:
      return "an object";
    case Type::array:
      return "an array";
    case Type::string:
      return "a string";
    case Type::boolean:
      return "a boolean";
    default:
      return "a number";
  }
}

}  // namespace

RequestField RequestField::member(const char* key) const {
  return {find_field(*value, key), path.empty() ? key : path + "." + key};
}

RequestField RequestField::item(size_t index) const { return {&(*value)[index], fmt::format("{}[{}]", path, index)}; }

RequestField RequestField::function() const {
  require(Type::object);
  const RequestField nested = member("function");
  nested.allow(Type::object);
  return nested.value != nullptr ? nested : *this;
}

void RequestField::refuse(std::string_view expected) const {
  fail<UsageError>("{} is {}, expected {}", path.empty() ? "the request" : path,
                   value != nullptr ? type_phrase(value->type()) : "missing", expected);
}

void RequestField::require(Type type) const {
  if (!is(type)) refuse(type_phrase(type));
}

void RequestField::allow(Type type) const {
  if (value != nullptr) require(type);
}

const std::string& RequestField::text() const {
  require(Type::string);
  return value->get_ref<const std::string&>();
}

}  // namespace yoke
