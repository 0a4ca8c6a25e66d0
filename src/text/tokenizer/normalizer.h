#pragma once

#include <functional>
#include <vector>

#include "text/tokenizer/tokenizer_file.h"
#include "text/tokenizer/traced_text.h"

namespace yoke {

// Rewrites text before it is split into words.
class Normalizer {
 public:
  Normalizer() = default;
  explicit Normalizer(const Setting& normalizer);

  TracedText apply(TracedView input) const;

 private:
  std::vector<std::function<TracedText(TracedView)>> steps_;
};

}  // namespace yoke
