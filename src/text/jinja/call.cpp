#include "text/jinja/call.h"

#include <algorithm>

namespace yoke::jinja {
namespace {

class Callable final : public Object {
 public:
  Callable(Builtin function, std::string_view name, const Value& self)
      : function_(function), name_(name), self_(self) {}

  Value call(const Call& call) override {
    return function_({call.arena, name_, self_, call.positional, call.keywords});
  }

 private:
  Builtin function_;
  std::string_view name_;
  Value self_;
};

}  // namespace

Arguments::Arguments(const Call& call, std::initializer_list<std::string_view> names, size_t required) {
  if (call.positional.size() > names.size()) {
    fail("'{}' takes at most {} arguments, found {}", call.name, names.size(), call.positional.size());
  }
  for (size_t i = 0; i < call.positional.size(); ++i) values_[i] = &call.positional[i];
  for (const Keyword& keyword : call.keywords) {
    const size_t index = std::find(names.begin(), names.end(), keyword.name.bytes) - names.begin();
    if (index == names.size()) fail("'{}' has no parameter '{}'", call.name, keyword.name.bytes);
    if (has(index)) fail("'{}' is given '{}' twice", call.name, keyword.name.bytes);
    values_[index] = &keyword.value;
  }
  for (size_t i = 0; i < required; ++i) {
    if (!has(i)) fail("'{}' needs the argument '{}'", call.name, names.begin()[i]);
  }
}

const Value& subject(const Call& call) {
  if (!call.positional.empty() || !call.keywords.empty()) fail("'{}' takes no arguments", call.name);
  return call.self;
}

Builtin find_builtin(std::span<const NamedBuiltin> table, std::string_view name) {
  for (const NamedBuiltin& entry : table) {
    if (entry.name == name) return entry.function;
  }
  return nullptr;
}

Value unsupported(const Call& call) { fail("'{}' is not supported", call.name); }

Value make_callable(Arena& arena, Builtin function, std::string_view name, const Value& self) {
  return Value::object(arena.make<Callable>(function, name, self));
}

}  // namespace yoke::jinja
