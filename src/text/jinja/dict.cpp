#include "text/jinja/dict.h"

#include <algorithm>
#include <functional>
#include <optional>

#include "text/jinja/comparison.h"

namespace yoke::jinja {
namespace {

constexpr size_t kLargestWithoutTable = 8;

std::optional<size_t> hash_of(Arena& arena, const Value& value, size_t depth) {
  if (value.is(Kind::list) || value.is(Kind::dict) || value.is(Kind::view)) return std::nullopt;
  if (value.is_number()) return std::hash<double>()(value.as_real());
  if (value.is(Kind::string)) {
    arena.scan(value.as_text().size());
    return std::hash<std::string_view>()(value.as_text().bytes);
  }
  if (!value.is(Kind::tuple)) return 0;
  check_value_nesting(depth);
  size_t hash = 0;
  for (const Value& item : value.items()) {
    arena.step();
    const std::optional<size_t> part = hash_of(arena, item, depth + 1);
    if (!part) return std::nullopt;
    hash = hash * 31 + *part;
  }
  return hash;
}

}  // namespace

bool is_hashable(Arena& arena, const Value& value) { return value.is(Kind::string) || hash_of(arena, value, 0); }

size_t Dict::position_of(const Value& key) const {
  if (!is_hashable(arena_, key)) key.refuse("a dict key, such as a string or a number");
  if (table_.empty()) {
    for (size_t i = 0; i < size(); ++i) {
      if (equal(arena_, keys()[i], key)) return i;
    }
    return kNotFound;
  }
  for (size_t slot = *hash_of(arena_, key, 0);; ++slot) {
    arena_.step();
    const size_t position = table_[slot % table_.size()];
    if (position == kNotFound || equal(arena_, keys()[position], key)) return position;
  }
}

void Dict::add_to_table(size_t position) {
  size_t slot = *hash_of(arena_, keys()[position], 0);
  for (; table_[slot % table_.size()] != kNotFound; ++slot) arena_.step();
  table_[slot % table_.size()] = position;
}

const Value* Dict::find(const Value& key) const {
  const size_t position = position_of(key);
  return position == kNotFound ? nullptr : &values()[position];
}

void Dict::set(const Value& key, const Value& value) {
  if (const size_t position = position_of(key); position != kNotFound) {
    values_.items()[position] = value;
    return;
  }
  keys_.append(key);
  values_.append(value);
  if (size() <= kLargestWithoutTable) return;
  if (2 * size() > table_.size()) {
    table_ = arena_.allocate<size_t>(4 * size());
    std::fill(table_.begin(), table_.end(), kNotFound);
    for (size_t i = 0; i + 1 < size(); ++i) add_to_table(i);
  }
  add_to_table(size() - 1);
}

Items Dict::pairs() const {
  ListBuilder result(arena_);
  result.reserve(size());
  for (size_t i = 0; i < size(); ++i) result.append(Value::tuple(arena_, {keys()[i], values()[i]}));
  return result.items();
}

}  // namespace yoke::jinja
