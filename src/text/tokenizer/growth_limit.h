#pragma once

#include <cstddef>
#include <string_view>

#include "base/error.h"

namespace yoke {

// How many times longer a tokenizer may make a text. A few rules that each rewrite the last one's output would
// otherwise fill any memory. NFKC needs 11 at worst, and the byte alphabet doubles that.
inline constexpr size_t kMaxGrowth = 32;

class GrowthLimit {
 public:
  explicit GrowthLimit(size_t text_bytes) : text_bytes_(text_bytes) {}

  // Throws if `component` of tokenizer.json has made the text too long.
  void check(size_t grown_bytes, std::string_view component) const {
    if (grown_bytes <= kMaxGrowth * text_bytes_ + kPrefixBytes) return;
    fail("the {} in tokenizer.json grows a text of {} bytes past the limit of {} times its length; simplify its rules",
         component, text_bytes_, kMaxGrowth);
  }

 private:
  static constexpr size_t kPrefixBytes = 256;  // Room for what is put before even the shortest text.

  size_t text_bytes_;
};

}  // namespace yoke
