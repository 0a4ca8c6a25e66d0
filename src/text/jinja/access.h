// `a.b`, `a[b]` and `a[b:c:d]`. What is not there is undefined; to look inside an undefined value is an error.
#pragma once

#include "text/jinja/value.h"

namespace yoke::jinja {

// The dot prefers a method to a dict's entry of the same name, and brackets prefer the entry.
Value get_attribute(Arena& arena, const Value& value, std::string_view name);
Value get_item(Arena& arena, const Value& value, const Value& key);

// A bound that is left out is none.
Value get_slice(Arena& arena, const Value& value, const Value& start, const Value& stop, const Value& step);

void set_attribute(const Value& name_space, const Value& name, const Value& value);

}  // namespace yoke::jinja
