#pragma once

#include <numeric>
#include <vector>

#include "base/token.h"

namespace yoke {

using Tokens = std::vector<TokenId>;

inline Tokens counting(size_t count, TokenId first = 1) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

inline Tokens operator+(Tokens first, const Tokens& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline Tokens without_last(Tokens tokens, size_t count) {
  tokens.resize(tokens.size() - count);
  return tokens;
}

}  // namespace yoke
