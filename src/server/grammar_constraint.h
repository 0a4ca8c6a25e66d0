#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "base/clock.h"
#include "engine/request.h"
#include "text/grammar/grammar.h"

namespace yoke::server {

// Holds one reply to its grammar. Every other reply waits for its masks, so it fails once those take too long.
class GrammarConstraint final : public Constraint {
 public:
  explicit GrammarConstraint(std::unique_ptr<GrammarMatcher> matcher);

  bool fill_mask(std::span<uint32_t> mask) override;
  void accept(TokenId token) override;
  void roll_back(size_t count) override;

  // For a model without a stop token: whether the reply was whole with so many tokens, so that the next one stands
  // for that token. Safe from any thread.
  bool ends_after(size_t tokens) const { return tokens >= whole_length_; }

 private:
  std::shared_ptr<GrammarMatcher> matcher_;
  Seconds allowance_;
  size_t accepted_ = 0;
  std::atomic<size_t> whole_length_ = SIZE_MAX;
};

}  // namespace yoke::server
