#pragma once

#include <functional>
#include <vector>

#include "text/tokenizer/growth_limit.h"
#include "text/tokenizer/tokenizer_file.h"
#include "text/tokenizer/traced_text.h"

namespace yoke {

// Rewrites text before it is split into words.
class Normalizer {
 public:
  using Step = std::function<TracedText(TracedView, GrowthLimit)>;

  Normalizer() = default;
  explicit Normalizer(const Setting& normalizer);

  TracedText apply(TracedView input) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace yoke
