#pragma once

#include <span>
#include <vector>

#include "base/token.h"

namespace yoke {

struct Guess {
  TokenId token;
  double chance;  // That it is right, and so are all before it.
};

// One source of guesses for one sequence. It learns how often it is right from the tokens that really follow, whether
// or not its guesses were checked.
class Guesser {
 public:
  virtual ~Guesser() = default;

  // Up to `most` tokens to follow `tokens`, which continue those of any earlier call.
  virtual std::vector<Guess> guess(std::span<const TokenId> tokens, size_t most) = 0;
};

// How often something has come true of late.
class HitRate {
 public:
  // The assumed rate weighs as much as a few trials.
  explicit HitRate(double assumed) : hits_(assumed * trials_) {}

  double rate() const { return hits_ / trials_; }
  void record(bool is_hit) {
    constexpr double kMemory = 0.98;
    hits_ = hits_ * kMemory + (is_hit ? 1 : 0);
    trials_ = trials_ * kMemory + 1;
  }

 private:
  double trials_ = 4, hits_;
};

}  // namespace yoke
