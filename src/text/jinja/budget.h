#pragma once

#include <cstddef>
#include <cstdint>

#include "base/error.h"

namespace yoke::jinja {

// Of blocks and expressions in the source, of macro calls, and of lists and dicts.
inline constexpr size_t kMaxNesting = 128;

// What one rendering may use.
struct Budget {
  uint64_t steps = 100'000'000;             // A step is one statement or operator, or a pass over a few bytes.
  size_t output_bytes = size_t{128} << 20;  // Also the limit for any one string on the way.
  size_t memory_bytes = size_t{1} << 30;
};

class LimitError : public Error {
 public:
  using Error::Error;
};

// The template called raise_exception. The message is the template's own.
class Raised : public Error {
 public:
  using Error::Error;
};

}  // namespace yoke::jinja
