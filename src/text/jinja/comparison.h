#pragma once

#include <compare>

#include "text/jinja/value.h"

namespace yoke::jinja {

bool equal(Arena& arena, const Value& left, const Value& right);

// Throws for kinds that Python does not order.
std::partial_ordering compare(Arena& arena, const Value& left, const Value& right);

bool contains(Arena& arena, const Value& container, const Value& item);

// Positions of `keys` in sorted order. Equal keys keep their order, in either direction.
std::span<const size_t> sorted_order(Arena& arena, Items keys, bool reverse);

}  // namespace yoke::jinja
