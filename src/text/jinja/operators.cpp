#include "text/jinja/operators.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "text/jinja/comparison.h"
#include "text/jinja/formatting.h"
#include "text/jinja/strings.h"

namespace yoke::jinja {
namespace {

constexpr Integer kTooLarge = Integer{1} << 64;

// Saturates, which Value::integer then refuses.
Integer multiply(Integer a, Integer b) {
  const double estimate = static_cast<double>(a) * static_cast<double>(b);
  return std::abs(estimate) > 0x1p65 ? kTooLarge : a * b;
}

Integer power(Integer base, Integer exponent) {
  Integer result = 1;
  for (; exponent > 0; exponent /= 2, base = multiply(base, base)) {
    if (exponent % 2 == 1) result = multiply(result, base);
  }
  return result;
}

Integer integer_arithmetic(Operator op, Integer a, Integer b) {
  if (op == Operator::add) return a + b;
  if (op == Operator::subtract) return a - b;
  if (op == Operator::multiply) return multiply(a, b);
  if (op == Operator::power) return power(a, b);
  const Integer quotient = a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
  return op == Operator::floor_divide ? quotient : a - quotient * b;
}

double real_arithmetic(Operator op, double a, double b) {
  if (op == Operator::add) return a + b;
  if (op == Operator::subtract) return a - b;
  if (op == Operator::multiply) return a * b;
  if (op == Operator::divide) return a / b;
  if (op == Operator::power) {
    const double result = std::pow(a, b);
    if (!std::isfinite(result) && std::isfinite(a) && std::isfinite(b)) fail("{} ** {} is not a finite float", a, b);
    return result;
  }
  const double rest = std::fmod(a, b);
  const bool wraps = rest != 0 && (rest < 0) != (b < 0);
  if (op == Operator::modulo) return rest == 0 ? std::copysign(0.0, b) : wraps ? rest + b : rest;
  // The quotient is whole but for rounding. Python takes the nearest whole number, and the lower one of two.
  const double quotient = (a - rest) / b - (wraps ? 1 : 0), below = std::floor(quotient);
  return std::copysign(quotient - below > 0.5 ? below + 1 : below, a / b);
}

Value number_arithmetic(Operator op, const Value& left, const Value& right) {
  const bool divides = op == Operator::divide || op == Operator::floor_divide || op == Operator::modulo;
  if (divides && !right.is_true()) fail("division by zero");
  const bool is_fraction = op == Operator::divide || (op == Operator::power && right.as_real() < 0);
  if (left.is_integral() && right.is_integral() && !is_fraction) {
    return Value::integer(integer_arithmetic(op, left.as_integer(), right.as_integer()));
  }
  return Value::real(real_arithmetic(op, left.as_real(), right.as_real()));
}

Value add_strings(Arena& arena, const Value& left, const Value& right) {
  const bool markup = left.is_markup() || right.is_markup();
  const auto text_of = [&](const Value& side) {
    return markup && !side.is_markup() ? escape_html(arena, side.as_text()) : side.as_text();
  };
  return Value::string(concatenate(arena, text_of(left), text_of(right)), markup);
}

bool is_list_or_tuple(const Value& value) { return value.is(Kind::list) || value.is(Kind::tuple); }
bool can_repeat(const Value& value) { return value.is(Kind::string) || is_list_or_tuple(value); }

Value repeat(Arena& arena, const Value& value, Integer times) {
  times = value.is_true() ? std::max<Integer>(times, 0) : 0;
  if (value.is(Kind::string)) {
    TextBuilder out(arena);
    out.append_repeated(value.as_text(), times);
    return Value::string(out.text(), value.is_markup());
  }
  ListBuilder out(arena);
  out.reserve(std::min<Integer>(times * static_cast<Integer>(value.items().size()), SIZE_MAX));
  for (Integer i = 0; i < times; ++i) {
    for (const Value& item : value.items()) out.append(item);
  }
  return Value::sequence(value.kind(), out.items());
}

Value arithmetic(Arena& arena, Operator op, const Value& left, const Value& right) {
  if (left.is_number() && right.is_number()) return number_arithmetic(op, left, right);
  if (op == Operator::add && left.kind() == right.kind()) {
    if (left.is(Kind::string)) return add_strings(arena, left, right);
    if (is_list_or_tuple(left)) return Value::sequence(left.kind(), arena.concatenate(left.items(), right.items()));
  }
  if (op == Operator::multiply) {
    if (can_repeat(left) && right.is_integral()) return repeat(arena, left, right.as_integer());
    if (can_repeat(right) && left.is_integral()) return repeat(arena, right, left.as_integer());
  }
  if (op == Operator::modulo && left.is(Kind::string)) return format_with_percent(arena, left, right);
  static constexpr std::array kSigns = {"+", "-", "*", "/", "//", "%", "**"};
  fail("cannot apply '{}' to {} and {}", kSigns[static_cast<size_t>(op)], left.describe(), right.describe());
}

}  // namespace

Value apply_operator(Arena& arena, Operator op, const Value& left, const Value& right) {
  switch (op) {
    case Operator::equal:
      return Value::boolean(equal(arena, left, right));
    case Operator::not_equal:
      return Value::boolean(!equal(arena, left, right));
    case Operator::less:
      return Value::boolean(std::is_lt(compare(arena, left, right)));
    case Operator::less_equal:
      return Value::boolean(std::is_lteq(compare(arena, left, right)));
    case Operator::greater:
      return Value::boolean(std::is_gt(compare(arena, left, right)));
    case Operator::greater_equal:
      return Value::boolean(std::is_gteq(compare(arena, left, right)));
    case Operator::in:
      return Value::boolean(contains(arena, right, left));
    case Operator::not_in:
      return Value::boolean(!contains(arena, right, left));
    default:
      return arithmetic(arena, op, left, right);
  }
}

Value truncate_to_integer(double number) {
  if (!std::isfinite(number)) fail("cannot make an integer of {}", number);
  return Value::integer(std::abs(number) < 0x1p64 ? static_cast<Integer>(number) : kTooLarge);
}

}  // namespace yoke::jinja
