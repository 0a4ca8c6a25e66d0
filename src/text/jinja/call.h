#pragma once

#include <array>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"

namespace yoke::jinja {

struct Keyword {
  Text name;
  Value value;
};

// One use of a filter, test, method, function or macro.
struct Call {
  Arena& arena;
  std::string_view name;
  Value self;  // What is filtered or tested, or whose method this is.
  std::vector<Value> positional;
  std::vector<Keyword> keywords;
};

// The arguments of a call, matched to the names of its parameters. The first `required` of them must be given.
class Arguments {
 public:
  Arguments(const Call& call, std::initializer_list<std::string_view> names, size_t required = 0);

  const Value& operator[](size_t index) const { return *values_[index]; }
  bool has(size_t index) const { return values_[index] != nullptr; }
  Value get(size_t index, const Value& fallback = Value::none()) const {
    return has(index) ? (*this)[index] : fallback;
  }
  Integer integer(size_t index, Integer fallback) const { return has(index) ? (*this)[index].as_integer() : fallback; }
  bool flag(size_t index) const { return get(index).is_true(); }

 private:
  std::array<const Value*, 4> values_{};
};

// `call.self`, for a call that takes no arguments.
const Value& subject(const Call& call);
// A string that is markup if the subject is.
inline Value like_self(const Call& call, Text text) { return Value::string(text, call.self.is_markup()); }

using Builtin = Value (*)(const Call&);

struct NamedBuiltin {
  std::string_view name;
  Builtin function;
};

// Null if there is none.
Builtin find_builtin(std::span<const NamedBuiltin> table, std::string_view name);

// Stands for what Jinja or Python has and we do not, so that a template fails only if it makes the call.
[[noreturn]] Value unsupported(const Call& call);

// A function or a method as a value.
Value make_callable(Arena& arena, Builtin function, std::string_view name, const Value& self = {});

// These give null for a name that Jinja does not have.
Builtin find_filter(std::string_view name);
Builtin find_sequence_filter(std::string_view name);
Builtin find_test(std::string_view name);
Builtin find_function(std::string_view name);
Builtin find_method(const Value& self, std::string_view name);
Builtin find_string_method(std::string_view name);

// True for methods that change their list or dict. The sandbox makes them undefined.
bool is_mutating_method(const Value& self, std::string_view name);

}  // namespace yoke::jinja
