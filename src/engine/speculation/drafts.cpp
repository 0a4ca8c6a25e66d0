#include "engine/speculation/drafts.h"

namespace yoke {

void DraftGuesser::receive(std::span<const TokenId> tokens, std::span<const TokenId> drafts) {
  judge(tokens);
  drafts_.assign(drafts.begin(), drafts.end());
  received_at_ = tokens.size(), judged_ = 0;
}

void DraftGuesser::judge(std::span<const TokenId> tokens) {
  for (; judged_ < drafts_.size() && received_at_ + judged_ < tokens.size(); ++judged_) {
    const bool is_right = drafts_[judged_] == tokens[received_at_ + judged_];
    rate_.record(is_right);
    if (!is_right) drafts_.clear();
  }
}

std::vector<Guess> DraftGuesser::guess(std::span<const TokenId> tokens, size_t most) {
  judge(tokens);
  std::vector<Guess> guesses;
  double chance = 1;
  for (size_t i = judged_; i < drafts_.size() && guesses.size() < most; ++i) {
    guesses.push_back({drafts_[i], chance *= rate()});
  }
  return guesses;
}

}  // namespace yoke
