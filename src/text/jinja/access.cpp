#include "text/jinja/access.h"

#include <algorithm>

#include "text/jinja/call.h"
#include "text/jinja/dict.h"
#include "text/jinja/strings.h"

namespace yoke::jinja {
namespace {

Value get_character(Arena& arena, const Value& string, Integer index) {
  const Text text = string.as_text();
  const size_t offset = character_offset(arena, text, index);
  return offset < text.size() ? Value::string(text.between(offset, text.next(offset)), string.is_markup()) : Value();
}

// Walks only as far as the bounds lie from their ends, so that a short prefix or suffix of a long text is cheap.
Text slice_text(Arena& arena, Text text, const Value& start, const Value& stop) {
  const auto offset_of = [&](const Value& bound, size_t absent) {
    if (bound.is(Kind::none)) return absent;
    const size_t offset = character_offset(arena, text, bound.as_integer());
    return offset != kNotFound ? offset : bound.as_integer() < 0 ? 0 : text.size();
  };
  const size_t begin = offset_of(start, 0);
  return text.between(begin, std::max(begin, offset_of(stop, text.size())));
}

Items slice_items(Arena& arena, Items items, const Value& start, const Value& stop, Integer step) {
  const auto size = static_cast<Integer>(items.size());
  const Integer lowest = step > 0 ? 0 : -1, highest = size + lowest;
  const auto position_of = [&](const Value& bound, Integer absent) {
    if (bound.is(Kind::none)) return absent;
    return std::clamp(bound.as_integer() + (bound.as_integer() < 0 ? size : 0), lowest, highest);
  };
  const Integer begin = position_of(start, step > 0 ? lowest : highest);
  const Integer end = position_of(stop, step > 0 ? highest : lowest);
  if (step == 1) return items.subspan(begin, std::max(begin, end) - begin);
  ListBuilder chosen(arena);
  for (Integer i = begin; step > 0 ? i < end : i > end; i += step) chosen.append(items[i]);
  return chosen.items();
}

}  // namespace

Value get_attribute(Arena& arena, const Value& value, std::string_view name) {
  if (value.is(Kind::undefined)) fail("cannot read '{:.80}' of {}", name, value.describe());
  if (value.is(Kind::object)) return value.as_object().attribute(arena, name);
  if (const Builtin method = find_method(value, name)) return make_callable(arena, method, name, value);
  if ((value.is(Kind::dict) || value.is(Kind::name_space)) && !is_mutating_method(value, name)) {
    if (const Value* found = value.entries().find(name)) return *found;
  }
  return Value::undefined(name);
}

Value get_item(Arena& arena, const Value& value, const Value& key) {
  if (value.is(Kind::dict) && is_hashable(arena, key)) {
    if (const Value* found = value.entries().find(key)) return *found;
  }
  if (key.is(Kind::string)) return get_attribute(arena, value, key.as_text().bytes);
  if (value.is(Kind::undefined)) fail("cannot index {}", value.describe());
  if (!key.is_integral()) return {};
  if (value.is(Kind::string)) return get_character(arena, value, key.as_integer());
  if (!value.is_indexed()) return {};
  const auto size = static_cast<Integer>(value.items().size());
  const Integer index = key.as_integer() + (key.as_integer() < 0 ? size : 0);
  return index >= 0 && index < size ? value.items()[index] : Value();
}

Value get_slice(Arena& arena, const Value& value, const Value& start, const Value& stop, const Value& step) {
  const Integer stride = step.is(Kind::none) ? 1 : step.as_integer();
  if (stride == 0) fail("the step of a slice cannot be zero");
  if (value.is_indexed()) return Value::sequence(value.kind(), slice_items(arena, value.items(), start, stop, stride));
  if (!value.is(Kind::string)) value.refuse("a list or a string to slice");
  if (stride == 1) return Value::string(slice_text(arena, value.as_text(), start, stop), value.is_markup());
  TextBuilder out(arena);
  for (const Value& c : slice_items(arena, iterate(arena, value), start, stop, stride)) out.append(c.as_text());
  return Value::string(out.text(), value.is_markup());
}

void set_attribute(const Value& name_space, const Value& name, const Value& value) {
  if (!name_space.is(Kind::name_space)) name_space.refuse("a namespace to assign to");
  if (name.is(Kind::string) && name.as_text().bytes.starts_with('_')) {
    fail("a namespace cannot hold '{:.80}', since it begins with an underscore", name.as_text().bytes);
  }
  name_space.entries().set(name, value);
}

}  // namespace yoke::jinja
