// Values as Python's str, repr and json.dumps write them.
#pragma once

#include <optional>

#include "text/jinja/value.h"

namespace yoke::jinja {

Text to_text(Arena& arena, const Value& value);
Text to_repr(Arena& arena, const Value& value);

struct JsonStyle {
  Text item_separator, key_separator;
  std::optional<Text> indent;
  bool ensure_ascii = false, sort_keys = false;

  // Python's separators for the given indent.
  explicit JsonStyle(Arena& arena, std::optional<Text> indent_unit = std::nullopt);
};

Text to_json(Arena& arena, const Value& value, const JsonStyle& style);

}  // namespace yoke::jinja
