#pragma once

#include <array>
#include <deque>
#include <list>
#include <optional>

#include "engine/cache/block_pool.h"
#include "engine/cache/prefix.h"

namespace yoke {

struct PageTable {
  size_t first = 0;  // The entry of pages.front().
  std::deque<uint32_t> pages;

  size_t end() const { return first + pages.size(); }
  uint32_t operator[](size_t entry) const { return pages[entry - first]; }
};

// One for each pool.
using PageTables = std::array<PageTable, kPagePools>;

struct CachedPrefix : Prefix {
  PageTables tables;
  std::optional<uint32_t> slot;  // Of its snapshot.
  uint64_t last_needed = 0;      // When it or a descendant was last used.
  bool awaits_disk = false;
};

// The head's accounts of the ranks' cache: which pages and slots belong to which running sequence, and to which
// prefixes that are kept for later. Prefixes share their common pages, and give way whenever a sequence needs room.
//
// Each change is written as a command for the next Step. Since ranks run Steps in order, a block may be given out again
// at once.
class PrefixCache {
 public:
  // Good until the cache changes.
  struct Match {
    CachedPrefix* best = nullptr;     // Gives the furthest start,
    size_t usable = 0;                // which is here.
    CachedPrefix* closest = nullptr;  // Has the most tokens in common,
    size_t common = 0;                // so many.
  };

  PrefixCache(const StepLimits& limits, const CacheTraits& traits);

  const CacheTraits& traits() const { return traits_; }
  const BlockPool& pool(Store store) const { return pools_[static_cast<size_t>(store)]; }
  std::list<CachedPrefix>& prefixes() { return prefixes_; }
  const std::list<CachedPrefix>& prefixes() const { return prefixes_; }
  uint64_t evictions() const { return evictions_; }

  Match find(std::span<const TokenId> tokens);
  // How many more full pages a sequence of `length` tokens would pin, if it started from `match`.
  size_t pages_to_start(const Match& match, size_t length) const;
  // Likewise for a running sequence to reach `length`.
  size_t pages_to_reach(SequenceId sequence, size_t length) const;

  // The rest throw if the pinned pages alone would overflow a pool.

  // Has an empty sequence continue at match.usable.
  void start(SequenceId sequence, const Match& match);
  // Or, to fill it from elsewhere up to `position`: gives it the whole pages that it has in common with match.closest,
  // and returns how many. import() then adds each missing block, in order within a pool.
  size_t start_import(SequenceId sequence, const Match& match, size_t position);
  void import(SequenceId sequence, Store store, std::vector<std::string> parts);
  // Gives the sequence the pages for `count` new tokens at `position`, and takes back those behind the window.
  void extend(SequenceId sequence, size_t position, size_t count);
  // Keeps `tokens`, which earlier Steps have computed in the sequence. With recurrent state they must be all of those.
  void save(SequenceId sequence, std::span<const TokenId> tokens, bool is_for_disk);
  void release(SequenceId sequence);

  // Precedes all commands so far, so none of those may have saved the sequence since its guesses ran.
  void keep_guesses(SequenceId sequence, size_t count);

  // Moves what has been decided into the Step.
  void write_commands(Step& step);
  std::vector<CacheCommand>& commands() { return commands_; }

 private:
  using Hold = BlockPool::Hold;
  using Position = std::list<CachedPrefix>::iterator;

  BlockPool& pool(PagePool kind) { return pools_[static_cast<size_t>(kind)]; }
  BlockPool& slots() { return pools_[static_cast<size_t>(Store::states)]; }
  PageTable& table(SequenceId sequence, PagePool kind) { return tables_[sequence][static_cast<size_t>(kind)]; }

  PageTable share(const PageTables& from, PagePool kind, Range entries, Hold hold);
  void release(PageTables& tables, Hold hold);
  void assign_filled(SequenceId sequence, PagePool kind, size_t first);
  uint32_t take_page(PagePool kind);
  void make_private(PagePool kind, uint32_t& page);
  void make_room_for_copies(SequenceId sequence, PagePool kind);
  void give_back_room(PagePool kind);
  void touch(CachedPrefix& prefix);

  void evict_for(PagePool kind);
  bool drop_last_page(CachedPrefix& prefix);
  void evict_least_valuable();
  Position erase(Position prefix);

  CacheTraits traits_;
  std::array<BlockPool, kStores> pools_;  // That of the states holds the snapshots alone, counted from 0.
  std::vector<PageTables> tables_;        // For each sequence.
  // Where running sequences cannot share pages, one empty page is set aside for each copy that a rank makes.
  std::array<std::vector<uint32_t>, kPagePools> set_aside_;
  std::list<CachedPrefix> prefixes_;
  std::vector<CacheCommand> commands_;
  std::vector<KeptGuesses> kept_guesses_;
  uint64_t clock_ = 0, evictions_ = 0;
};

}  // namespace yoke
