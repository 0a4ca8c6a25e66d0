// What may follow `is`.
#include "text/jinja/call.h"
#include "text/jinja/comparison.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/unicode.h"

namespace yoke::jinja {
namespace {

template <Kind Wanted>
Value has_kind(const Call& call) {
  return Value::boolean(subject(call).is(Wanted));
}

template <bool (Value::*Holds)() const>
Value has_property(const Call& call) {
  return Value::boolean((subject(call).*Holds)());
}

template <bool (*Holds)(Arena&, Text)>
Value has_case(const Call& call) {
  return Value::boolean(Holds(call.arena, to_text(call.arena, subject(call))));
}

template <Operator Op>
Value relates(const Call& call) {
  return apply_operator(call.arena, Op, call.self, Arguments(call, {"other"}, 1)[0]);
}

Value leaves(Arena& arena, const Value& value, const Value& divisor, int remainder) {
  return Value::boolean(
      equal(arena, apply_operator(arena, Operator::modulo, value, divisor), Value::integer(remainder)));
}

// Jinja's undefined value has every special method, if only to raise an error from it.
Value is_sequence(const Call& call) {
  const Value& value = subject(call);
  return Value::boolean(value.is_iterable() && !value.is(Kind::view) && !value.is(Kind::generator));
}

Value is_callable(const Call& call) {
  return Value::boolean(subject(call).is(Kind::object) || call.self.is(Kind::undefined));
}

template <Builtin (*Find)(std::string_view)>
Value names_builtin(const Call& call) {
  return Value::boolean(subject(call).is(Kind::string) && Find(call.self.as_text().bytes) != nullptr);
}

constexpr NamedBuiltin kTests[] = {
    {"defined", [](const Call& call) { return Value::boolean(!subject(call).is(Kind::undefined)); }},
    {"undefined", has_kind<Kind::undefined>},
    {"none", has_kind<Kind::none>},
    {"boolean", has_kind<Kind::boolean>},
    {"integer", has_kind<Kind::integer>},
    {"float", has_kind<Kind::real>},
    {"string", has_kind<Kind::string>},
    {"mapping", has_kind<Kind::dict>},
    {"number", has_property<&Value::is_number>},
    {"iterable", has_property<&Value::is_iterable>},
    {"escaped", has_property<&Value::is_markup>},
    {"sequence", is_sequence},
    {"callable", is_callable},
    {"true", [](const Call& call) { return Value::boolean(subject(call).is_same(Value::boolean(true))); }},
    {"false", [](const Call& call) { return Value::boolean(subject(call).is_same(Value::boolean(false))); }},
    {"sameas", [](const Call& call) { return Value::boolean(call.self.is_same(Arguments(call, {"other"}, 1)[0])); }},
    {"even", [](const Call& call) { return leaves(call.arena, subject(call), Value::integer(2), 0); }},
    {"odd", [](const Call& call) { return leaves(call.arena, subject(call), Value::integer(2), 1); }},
    {"divisibleby", [](const Call& call) { return leaves(call.arena, call.self, Arguments(call, {"num"}, 1)[0], 0); }},
    {"lower", has_case<is_lower>},
    {"upper", has_case<is_upper>},
    {"filter", names_builtin<find_filter>},
    {"test", names_builtin<find_test>},
    {"in", relates<Operator::in>},
    {"==", relates<Operator::equal>},
    {"eq", relates<Operator::equal>},
    {"equalto", relates<Operator::equal>},
    {"!=", relates<Operator::not_equal>},
    {"ne", relates<Operator::not_equal>},
    {"<", relates<Operator::less>},
    {"lt", relates<Operator::less>},
    {"lessthan", relates<Operator::less>},
    {"<=", relates<Operator::less_equal>},
    {"le", relates<Operator::less_equal>},
    {">", relates<Operator::greater>},
    {"gt", relates<Operator::greater>},
    {"greaterthan", relates<Operator::greater>},
    {">=", relates<Operator::greater_equal>},
    {"ge", relates<Operator::greater_equal>},
};

}  // namespace

Builtin find_test(std::string_view name) { return find_builtin(kTests, name); }

}  // namespace yoke::jinja
