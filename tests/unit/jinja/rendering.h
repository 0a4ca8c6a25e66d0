#pragma once

#include <string>
#include <string_view>

#include "text/jinja/template.h"

namespace yoke {

// The text with each literal range in «».
inline std::string show_marks(const MarkedText& marked) {
  std::string shown;
  size_t copied = 0;
  for (const Range& range : marked.literal) {
    shown +=
        marked.text.substr(copied, range.begin - copied) + "«" + marked.text.substr(range.begin, range.size()) + "»";
    copied = range.end;
  }
  return shown + marked.text.substr(copied);
}

// Renders with the one variable `u`, which is literal.
inline std::string render(std::string_view source, std::string_view u = "", const jinja::Budget& budget = {}) {
  jinja::Arena arena(budget);
  jinja::Dict variables(arena);
  variables.set("u", jinja::Value::string(jinja::make_text(arena, u, true)));
  return show_marks(jinja::Template(source).render(arena, variables));
}

// The message of the `Expected` that `action` throws.
template <class Expected, class Action>
std::string message_of(const Action& action) {
  try {
    action();
  } catch (const Expected& error) {
    return error.what();
  }
  return "nothing was thrown";
}

}  // namespace yoke
