#pragma once

#include "text/jinja/value.h"

namespace yoke::jinja {

// A hash map that keeps the order of insertion. Make it with Arena::make.
class Dict {
 public:
  explicit Dict(Arena& arena) : arena_(arena), keys_(arena), values_(arena) {}

  size_t size() const { return keys().size(); }
  Items keys() const { return keys_.items(); }
  Items values() const { return values_.items(); }
  Items pairs() const;

  const Value* find(const Value& key) const;
  const Value* find(std::string_view name) const { return find(Value::string({name})); }
  void set(const Value& key, const Value& value);
  void set(std::string_view name, const Value& value) { set(Value::string(make_text(arena_, name)), value); }

 private:
  size_t position_of(const Value& key) const;
  void add_to_table(size_t position);

  Arena& arena_;
  ListBuilder keys_, values_;
  std::span<size_t> table_;  // Positions or kNotFound, at most half full. Small dicts have none.
};

// Whether Python takes `value` as a key.
bool is_hashable(Arena& arena, const Value& value);

}  // namespace yoke::jinja
