#pragma once

#include "engine/speculation/guesser.h"

namespace yoke {

// What the ranks' drafter has proposed, be that a prediction head or a draft model.
class DraftGuesser final : public Guesser {
 public:
  // `drafts` are to follow `tokens`.
  void receive(std::span<const TokenId> tokens, std::span<const TokenId> drafts);
  std::vector<Guess> guess(std::span<const TokenId> tokens, size_t most) override;

  // That a draft is right if those before it are.
  double rate() const { return rate_.rate(); }
  // The length of the sequence when drafts last came, or 0.
  size_t last_received_at() const { return received_at_; }

 private:
  void judge(std::span<const TokenId> tokens);

  std::vector<TokenId> drafts_;
  size_t received_at_ = 0, judged_ = 0;  // The drafts so far judged were all right.
  HitRate rate_{0.7};
};

}  // namespace yoke
