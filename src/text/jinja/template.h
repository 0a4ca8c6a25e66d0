#pragma once

#include <memory>
#include <string_view>

#include "text/jinja/dict.h"
#include "text/marked_text.h"

namespace yoke::jinja {

struct Syntax;

// A Jinja template in the sandboxed environment of transformers. Any number of threads may render it at once.
// Errors begin with the line, except Raised; one for a limit is a LimitError.
class Template {
 public:
  explicit Template(std::string_view source);

  // `variables` must live in `arena`, whose budget the rendering spends.
  MarkedText render(Arena& arena, const Dict& variables) const;

 private:
  std::shared_ptr<const Syntax> syntax_;
};

}  // namespace yoke::jinja
