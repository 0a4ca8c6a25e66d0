#pragma once

#include "text/jinja/value.h"

namespace yoke::jinja {

enum class Operator {
  add,
  subtract,
  multiply,
  divide,
  floor_divide,
  modulo,
  power,
  equal,
  not_equal,
  less,
  less_equal,
  greater,
  greater_equal,
  in,
  not_in,
};

Value apply_operator(Arena& arena, Operator op, const Value& left, const Value& right);

// Python's int(): rounds toward zero.
Value truncate_to_integer(double number);

}  // namespace yoke::jinja
