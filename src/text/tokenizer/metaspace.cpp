#include "text/tokenizer/metaspace.h"

namespace yoke {

Metaspace::Metaspace(const Setting& metaspace) : replacement(metaspace["replacement"].character()) {
  const std::optional<Setting> scheme = metaspace.find("prepend_scheme");
  const bool add_prefix_space = metaspace.flag_or("add_prefix_space", true);  // What older files say instead.
  if (scheme ? scheme->text() == "never" : !add_prefix_space) {
    prepend = Prepend::never;
  } else if (!add_prefix_space) {
    scheme->refuse("\"never\", since add_prefix_space is false");
  } else if (scheme && scheme->text() == "first") {
    prepend = Prepend::first;
  } else if (scheme && scheme->text() != "always") {
    scheme->refuse("always, first or never");
  }
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t found = 0; (found = text.find(from)) != std::string_view::npos; text.remove_prefix(found + from.size())) {
    result.append(text.substr(0, found)).append(to);
  }
  return result.append(text);
}

}  // namespace yoke
