#include "engine/cache/prefix.h"

#include <algorithm>
#include <numeric>

namespace yoke {
namespace {

// A conversation resumes from its latest turn far more often than from an earlier one.
constexpr size_t kSnapshotsPerTurn = 2;
constexpr double kChanceOfGoingBack = 0.1;

// Judged by its last page alone, which is enough for weighing it.
bool seems_ancestor(const Prefix& ancestor, const Prefix& of) {
  const size_t length = ancestor.tokens.size(), count = std::min(length, kPageTokens);
  return length < of.tokens.size() && std::ranges::equal(std::span(ancestor.tokens).last(count),
                                                         std::span(of.tokens).subspan(length - count, count));
}

}  // namespace

Range CacheTraits::entries_before(PagePool pool, size_t position) const {
  const size_t end = divide_up(position, kPageTokens);
  if (pool == PagePool::full) return {0, end};
  if (window == 0) return {};
  return {(position + 1 - std::min(position + 1, window)) / kPageTokens, end};
}

size_t CacheTraits::shortest_resumable(size_t length, size_t first_window_entry) const {
  if (has_recurrent_state) return length;
  return first_window_entry == 0 ? 0 : first_window_entry * kPageTokens + window - 1;
}

size_t common_length(std::span<const TokenId> a, std::span<const TokenId> b) {
  const size_t most = std::min(a.size(), b.size());
  size_t length = 0;
  // Equality of whole pages is a memcmp.
  while (length + kPageTokens <= most && std::equal(&a[length], &a[length] + kPageTokens, &b[length])) {
    length += kPageTokens;
  }
  while (length < most && a[length] == b[length]) ++length;
  return length;
}

bool Prefix::covers(const Prefix& other) const {
  return shortest <= other.shortest && tokens.size() >= other.tokens.size() &&
         common_length(tokens, other.tokens) == other.tokens.size();
}

size_t least_valuable(std::span<const Prefix* const> prefixes, uint64_t now) {
  std::vector<size_t> older(prefixes.size());
  std::iota(older.begin(), older.end(), 0);
  std::ranges::sort(older, {}, [&](size_t i) { return prefixes[i]->last_used; });
  older.resize(divide_up(older.size(), 2));
  std::vector<double> values(prefixes.size());
  for (const size_t i : older) {
    size_t inherited = 0, descendants = 0;
    for (const Prefix* other : prefixes) {
      if (seems_ancestor(*other, *prefixes[i])) inherited = std::max(inherited, other->tokens.size());
      if (seems_ancestor(*prefixes[i], *other)) ++descendants;
    }
    // Within one round of the cache's clients, age says little.
    const uint64_t age = now - prefixes[i]->last_used + prefixes.size();
    values[i] = static_cast<double>(prefixes[i]->tokens.size() - inherited) / static_cast<double>(age);
    if (descendants >= kSnapshotsPerTurn) values[i] *= kChanceOfGoingBack;
  }
  return std::ranges::min(older, {}, [&](size_t i) { return values[i]; });
}

}  // namespace yoke
