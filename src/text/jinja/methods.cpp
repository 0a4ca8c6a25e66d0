// The methods of lists and dicts.
#include <algorithm>

#include "text/jinja/call.h"
#include "text/jinja/comparison.h"
#include "text/jinja/dict.h"

namespace yoke::jinja {
namespace {

Value get(const Call& call) {
  const Arguments arguments(call, {"key", "default"}, 1);
  const Value* found = call.self.entries().find(arguments[0]);
  return found != nullptr ? *found : arguments.get(1);
}

Value count(const Call& call) {
  const Arguments arguments(call, {"value"}, 1);
  const Items items = call.self.items();
  call.arena.step(items.size());
  return Value::integer(
      std::count_if(items.begin(), items.end(), [&](const Value& v) { return equal(call.arena, v, arguments[0]); }));
}

Value index(const Call& call) {
  const Arguments arguments(call, {"value"}, 1);
  for (size_t i = 0; i < call.self.items().size(); ++i) {
    call.arena.step();
    if (equal(call.arena, call.self.items()[i], arguments[0])) return Value::integer(i);
  }
  fail("'index' does not find its argument in the list");
}

constexpr NamedBuiltin kDictMethods[] = {
    {"get", get},
    {"items", [](const Call& call) { return Value::view("dict_items", subject(call).entries().pairs()); }},
    {"keys", [](const Call& call) { return Value::view("dict_keys", subject(call).entries().keys()); }},
    {"values", [](const Call& call) { return Value::view("dict_values", subject(call).entries().values()); }},
    {"copy", [](const Call& call) { return subject(call); }},
    {"fromkeys", unsupported},
};

constexpr NamedBuiltin kListMethods[] = {
    {"count", count},
    {"index", index},
    {"copy", [](const Call& call) { return subject(call); }},
};

}  // namespace

Builtin find_method(const Value& self, std::string_view name) {
  if (self.is(Kind::dict)) return find_builtin(kDictMethods, name);
  if (self.is(Kind::string)) return find_string_method(name);
  return self.is_indexed() ? find_builtin(kListMethods, name) : nullptr;
}

bool is_mutating_method(const Value& self, std::string_view name) {
  if (self.is(Kind::dict)) {
    return name == "clear" || name == "pop" || name == "popitem" || name == "setdefault" || name == "update";
  }
  return self.is(Kind::list) && (name == "append" || name == "clear" || name == "extend" || name == "insert" ||
                                 name == "pop" || name == "remove" || name == "reverse" || name == "sort");
}

}  // namespace yoke::jinja
