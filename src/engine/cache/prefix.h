// What the caches in memory and on disk have in common.
#pragma once

#include <span>
#include <vector>

#include "base/range.h"
#include "program/step.h"

namespace yoke {

// How a model, on its devices, remembers a sequence.
struct CacheTraits {
  size_t window = 0;  // The widest sliding window, or 0.
  bool has_recurrent_state = false;
  // Among running sequences. If not, some rank holds a page once for each that has it.
  bool shares_pages = true;

  // Whether a sequence that has moved on can still be resumed at any earlier position.
  bool can_go_back() const { return window == 0 && !has_recurrent_state; }
  // The table entries that a token at `position` looks back on.
  Range entries_before(PagePool pool, size_t position) const;
  // The first position at which `length` tokens can be resumed, if their window pages begin at `first_window_entry`.
  size_t shortest_resumable(size_t length, size_t first_window_entry) const;
};

size_t common_length(std::span<const TokenId> a, std::span<const TokenId> b);

// Tokens that have been computed.
struct Prefix {
  std::vector<TokenId> tokens;
  size_t shortest = 0;     // A sequence can resume at any position from here to their end.
  uint64_t last_used = 0;  // By a clock that ticks at each use of the cache.

  // Where a sequence can resume whose first `common` tokens are the same.
  size_t usable(size_t common) const { return common >= shortest ? common : 0; }
  // Whether it can do all that `other` can.
  bool covers(const Prefix& other) const;
};

// Finding a match takes a look at each.
inline constexpr size_t kMostPrefixes = 256;

// The index of the one that will be missed least. The newer half is safe. Of the rest it has the fewest tokens beyond
// its nearest ancestor, for its age and its chance of being used; so a conversation's old snapshots are thinned out
// before another's last one goes.
size_t least_valuable(std::span<const Prefix* const> prefixes, uint64_t now);

}  // namespace yoke
