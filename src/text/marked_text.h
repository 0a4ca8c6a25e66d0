#pragma once

#include <string>
#include <vector>

#include "base/range.h"

namespace yoke {

// A prompt that remembers which of its bytes a user wrote. Special-token spellings count as special tokens only
// where no byte of them is literal.
struct MarkedText {
  std::string text;
  std::vector<Range> literal;  // Byte ranges: ascending, not empty, not overlapping.
};

}  // namespace yoke
