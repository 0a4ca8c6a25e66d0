#include "text/jinja/comparison.h"

#include <algorithm>
#include <numeric>

#include "text/jinja/dict.h"

namespace yoke::jinja {
namespace {

std::partial_ordering compare_numbers(const Value& left, const Value& right) {
  if (left.is_integral() && right.is_integral()) return left.as_integer() <=> right.as_integer();
  const double a = left.as_real(), b = right.as_real();
  if (a != b || left.kind() == right.kind()) return a <=> b;
  // An integer may have been rounded on its way to a double.
  return left.is_integral() ? left.as_integer() <=> static_cast<Integer>(b)
                            : static_cast<Integer>(a) <=> right.as_integer();
}

bool equal_at(Arena& arena, const Value& left, const Value& right, size_t depth) {
  if (left.is_number() && right.is_number()) return std::is_eq(compare_numbers(left, right));
  if (left.kind() != right.kind()) return false;
  if (left.is(Kind::string)) {
    if (left.as_text().size() != right.as_text().size()) return false;
    arena.scan(left.as_text().size() / 4);
    return left.as_text().bytes == right.as_text().bytes;
  }
  if (left.is(Kind::undefined) || left.is_same(right)) return true;
  if (left.is(Kind::view)) fail("comparing the keys, values or items of dicts is not supported; apply `list` first");
  if ((!left.is_indexed() && !left.is(Kind::dict)) || length(arena, left) != length(arena, right)) return false;
  check_value_nesting(depth);
  const Items items = left.is_indexed() ? left.items() : left.entries().values();
  for (size_t i = 0; i < items.size(); ++i) {
    arena.step();
    const Value* other = left.is_indexed() ? &right.items()[i] : right.entries().find(left.entries().keys()[i]);
    if (other == nullptr || !equal_at(arena, items[i], *other, depth + 1)) return false;
  }
  return true;
}

std::partial_ordering compare_at(Arena& arena, const Value& left, const Value& right, size_t depth) {
  arena.step();
  if (left.is_number() && right.is_number()) return compare_numbers(left, right);
  if (left.is(Kind::string) && right.is(Kind::string)) {
    arena.scan(std::min(left.as_text().size(), right.as_text().size()) / 4);
    return left.as_text().bytes <=> right.as_text().bytes;
  }
  if (left.kind() != right.kind() || !(left.is(Kind::list) || left.is(Kind::tuple))) {
    fail("cannot order {} and {}", left.describe(), right.describe());
  }
  check_value_nesting(depth);
  const Items a = left.items(), b = right.items();
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    arena.step();
    if (!equal_at(arena, a[i], b[i], depth + 1)) return compare_at(arena, a[i], b[i], depth + 1);
  }
  return a.size() <=> b.size();
}

}  // namespace

bool equal(Arena& arena, const Value& left, const Value& right) { return equal_at(arena, left, right, 0); }

std::partial_ordering compare(Arena& arena, const Value& left, const Value& right) {
  return compare_at(arena, left, right, 0);
}

bool contains(Arena& arena, const Value& container, const Value& item) {
  if (container.is(Kind::string)) return find_first(arena, container.as_text(), item.as_text()) != kNotFound;
  if (container.is(Kind::dict)) return container.entries().find(item) != nullptr;
  const Items items = iterate(arena, container);
  for (size_t i = 0; i < items.size(); ++i) {
    arena.step();
    if (!equal(arena, items[i], item)) continue;
    if (container.is(Kind::generator)) container.unread_items() = items.subspan(i + 1);
    return true;
  }
  return false;
}

std::span<const size_t> sorted_order(Arena& arena, Items keys, bool reverse) {
  const std::span order = arena.allocate<size_t>(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) {
    return std::is_lt(compare(arena, keys[reverse ? b : a], keys[reverse ? a : b]));
  });
  return order;
}

}  // namespace yoke::jinja
