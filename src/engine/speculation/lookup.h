#pragma once

#include <array>
#include <cstdint>

#include "engine/speculation/guesser.h"

namespace yoke {

// Finds the longest earlier passage that ends as the sequence does, and guesses that it goes on in the same way.
class LookupGuesser final : public Guesser {
 public:
  std::vector<Guess> guess(std::span<const TokenId> tokens, size_t most) override;

 private:
  void read(std::span<const TokenId> tokens);
  void index(std::span<const TokenId> tokens);
  void search(std::span<const TokenId> tokens);
  HitRate& rate_after(size_t length);

  // For each length of the sequence, the latest shorter one that ended in two tokens of the same hash; or 0.
  std::vector<uint32_t> earlier_;
  std::vector<uint32_t> latest_;  // By hash.
  // The passage being followed: the index of its next token, and how many before that match. Without one the length is
  // 0, and the index is where the last one was left.
  size_t source_ = 0, length_ = 0;
  // For matches of 2, 3 to 4, 5 to 8, 9 to 16, and more tokens.
  std::array<HitRate, 5> rates_{HitRate(0.2), HitRate(0.4), HitRate(0.6), HitRate(0.8), HitRate(0.95)};
};

}  // namespace yoke
