#include "engine/speculation/lookup.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/hash.h"

namespace yoke {
namespace {

constexpr size_t kShortestMatch = 2;
// A match this long is followed without looking for another. These two bound the work for each token.
constexpr size_t kSureMatch = 32, kMostCandidates = 128;
constexpr size_t kLookupBuckets = 1 << 14;

}  // namespace

HitRate& LookupGuesser::rate_after(size_t length) {
  return rates_[std::min<size_t>(std::bit_width(length - 1) - 1, rates_.size() - 1)];
}

std::vector<Guess> LookupGuesser::guess(std::span<const TokenId> tokens, size_t most) {
  read(tokens);
  std::vector<Guess> guesses;
  for (double chance = 1; length_ != 0 && guesses.size() < most;) {
    const size_t next = source_ + guesses.size();  // A passage that reaches the end goes on into its own copy.
    chance *= rate_after(length_ + guesses.size()).rate();
    guesses.push_back({next < tokens.size() ? tokens[next] : guesses[next - tokens.size()].token, chance});
  }
  return guesses;
}

// The first call only indexes the prompt, which says nothing about how the reply will go.
void LookupGuesser::read(std::span<const TokenId> tokens) {
  const bool is_first = earlier_.empty();
  if (is_first) latest_.resize(kLookupBuckets), earlier_.push_back(0);
  while (earlier_.size() <= tokens.size()) {
    const auto known = tokens.first(earlier_.size());
    index(known);
    if (is_first && known.size() != tokens.size()) continue;
    if (length_ != 0) {
      const bool is_right = tokens[source_++] == known.back();
      rate_after(length_).record(is_right);
      length_ = is_right ? length_ + 1 : 0;
    }
    if (length_ < kSureMatch) search(known);
  }
}

void LookupGuesser::index(std::span<const TokenId> tokens) {
  if (tokens.size() < kShortestMatch) return earlier_.push_back(0);
  uint32_t& latest = latest_[random_bits(tokens[tokens.size() - 2], tokens.back()) % kLookupBuckets];
  earlier_.push_back(std::exchange(latest, tokens.size()));
}

// Of equally long matches it takes the one nearest to where the last was left, as after an edit in a copied file.
void LookupGuesser::search(std::span<const TokenId> tokens) {
  const size_t left_at = source_;
  const auto distance = [&](size_t end) { return left_at == 0 ? 0 : std::max(end, left_at) - std::min(end, left_at); };
  size_t candidates = 0;
  for (size_t end = earlier_.back(); end != 0 && candidates++ < kMostCandidates; end = earlier_[end]) {
    size_t length = 0;
    while (length < std::min(end, kSureMatch) && tokens[end - 1 - length] == tokens[tokens.size() - 1 - length]) {
      ++length;
    }
    const bool is_better = length > length_ || (length == length_ && distance(end) < distance(source_));
    if (length >= kShortestMatch && is_better) source_ = end, length_ = length;
  }
}

}  // namespace yoke
