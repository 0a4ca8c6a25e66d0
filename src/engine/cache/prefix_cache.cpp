#include "engine/cache/prefix_cache.h"

#include <algorithm>
#include <tuple>

namespace yoke {
namespace {

constexpr std::array kPools = {PagePool::full, PagePool::window};
constexpr auto kFull = static_cast<size_t>(PagePool::full), kWindow = static_cast<size_t>(PagePool::window);

}  // namespace

PrefixCache::PrefixCache(const StepLimits& limits, const CacheTraits& traits)
    : traits_(traits),
      pools_{BlockPool(limits.pages[kFull]), BlockPool(limits.pages[kWindow]), BlockPool(limits.snapshots)},
      tables_(limits.sequences) {}

PrefixCache::Match PrefixCache::find(std::span<const TokenId> tokens) {
  Match match;
  for (CachedPrefix& prefix : prefixes_) {
    const size_t common = common_length(prefix.tokens, tokens);
    if (common > match.common) match.closest = &prefix, match.common = common;
    if (prefix.usable(common) > match.usable) match.best = &prefix, match.usable = common;
  }
  return match;
}

size_t PrefixCache::pages_to_start(const Match& match, size_t length) const {
  size_t pages = divide_up(length, kPageTokens);
  for (size_t entry = 0; traits_.shares_pages && entry < match.usable / kPageTokens; ++entry) {
    if (pools_[kFull].is_pinned(match.best->tables[kFull][entry])) --pages;
  }
  return pages;
}

size_t PrefixCache::pages_to_reach(SequenceId sequence, size_t length) const {
  const size_t wanted = divide_up(length, kPageTokens);
  return wanted - std::min(wanted, tables_[sequence][kFull].end());
}

void PrefixCache::start(SequenceId sequence, const Match& match) {
  if (match.usable == 0) return;
  touch(*match.best);
  if (match.best->slot) commands_.emplace_back(CopyBlock{Store::states, *match.best->slot, sequence});
  for (const PagePool kind : kPools) {
    table(sequence, kind) = share(match.best->tables, kind, traits_.entries_before(kind, match.usable), Hold::pinned);
  }
  // Making room from here on may evict the prefix itself.
  for (const PagePool kind : kPools) {
    PageTable& own = table(sequence, kind);
    if (match.usable / kPageTokens < own.end()) make_private(kind, own.pages.back());
    make_room_for_copies(sequence, kind);
    assign_filled(sequence, kind, own.first);
  }
}

size_t PrefixCache::start_import(SequenceId sequence, const Match& match, size_t position) {
  size_t pages = std::min(match.common, position) / kPageTokens;
  if (traits_.window != 0) {  // The pool is sized for window pages that are shared wherever the full ones are.
    table(sequence, PagePool::window).first = traits_.entries_before(PagePool::window, position).begin;
    pages = std::min(pages, table(sequence, PagePool::window).first);
  }
  if (pages == 0) return 0;
  table(sequence, PagePool::full) = share(match.closest->tables, PagePool::full, {0, pages}, Hold::pinned);
  make_room_for_copies(sequence, PagePool::full);
  assign_filled(sequence, PagePool::full, 0);
  return pages;
}

void PrefixCache::import(SequenceId sequence, Store store, std::vector<std::string> parts) {
  if (store == Store::states) {
    commands_.emplace_back(ImportBlock{store, sequence, std::move(parts)});
    return;
  }
  const auto kind = static_cast<PagePool>(store);
  PageTable& own = table(sequence, kind);
  own.pages.push_back(take_page(kind));
  commands_.emplace_back(ImportBlock{store, own.pages.back(), std::move(parts)});
  assign_filled(sequence, kind, own.end() - 1);
}

void PrefixCache::extend(SequenceId sequence, size_t position, size_t count) {
  for (const PagePool kind : kPools) {
    if (kind == PagePool::window && traits_.window == 0) continue;
    PageTable& own = table(sequence, kind);
    for (; own.first < traits_.entries_before(kind, position).begin; ++own.first) {
      pool(kind).release(own.pages.front(), Hold::pinned);
      own.pages.pop_front();
    }
    give_back_room(kind);
    AssignPages assign{sequence, kind, static_cast<uint32_t>(own.end())};
    while (own.end() < divide_up(position + count, kPageTokens)) {
      assign.pages.push_back(own.pages.emplace_back(take_page(kind)));
    }
    if (!assign.pages.empty()) commands_.emplace_back(std::move(assign));
  }
}

void PrefixCache::save(SequenceId sequence, std::span<const TokenId> tokens, bool is_for_disk) {
  const PageTables& own = tables_[sequence];
  CachedPrefix added{{{tokens.begin(), tokens.end()}, traits_.shortest_resumable(tokens.size(), own[kWindow].first)}};
  if (added.usable(tokens.size()) == 0 || (traits_.has_recurrent_state && slots().capacity() == 0)) return;
  added.awaits_disk = is_for_disk;
  for (auto other = prefixes_.begin(); other != prefixes_.end();) {
    if (other->covers(added)) {
      other->awaits_disk |= is_for_disk;
      return touch(*other);
    }
    const bool is_redundant = added.covers(*other);
    added.awaits_disk |= is_redundant && other->awaits_disk;
    other = is_redundant ? erase(other) : std::next(other);
  }

  if (prefixes_.size() == kMostPrefixes || (traits_.has_recurrent_state && slots().is_full())) evict_least_valuable();
  if (traits_.has_recurrent_state) {
    added.slot = tables_.size() + slots().take(Hold::kept);
    commands_.emplace_back(CopyBlock{Store::states, sequence, *added.slot});
  }
  for (const PagePool kind : kPools) {
    const Range entries{own[static_cast<size_t>(kind)].first, traits_.entries_before(kind, tokens.size()).end};
    added.tables[static_cast<size_t>(kind)] = share(own, kind, entries, Hold::kept);
  }
  touch(prefixes_.emplace_back(std::move(added)));
}

void PrefixCache::release(SequenceId sequence) {
  release(tables_[sequence], Hold::pinned);
  for (const PagePool kind : kPools) give_back_room(kind);
  commands_.emplace_back(FreeSequence{sequence});
}

void PrefixCache::keep_guesses(SequenceId sequence, size_t count) {
  if (traits_.has_recurrent_state && count != 0) kept_guesses_.push_back({sequence, static_cast<uint32_t>(count)});
}

void PrefixCache::write_commands(Step& step) {
  step.cache_commands = std::exchange(commands_, {});
  step.kept_guesses = std::exchange(kept_guesses_, {});
}

PageTable PrefixCache::share(const PageTables& from, PagePool kind, Range entries, Hold hold) {
  PageTable shared{entries.begin};
  for (size_t entry = entries.begin; entry < entries.end; ++entry) {
    pool(kind).hold(shared.pages.emplace_back(from[static_cast<size_t>(kind)][entry]), hold);
  }
  return shared;
}

void PrefixCache::release(PageTables& tables, Hold hold) {
  for (const PagePool kind : kPools) {
    std::deque<uint32_t>& pages = tables[static_cast<size_t>(kind)].pages;
    for (; !pages.empty(); pages.pop_back()) pool(kind).release(pages.back(), hold);
  }
  tables = {};
}

void PrefixCache::assign_filled(SequenceId sequence, PagePool kind, size_t first) {
  const PageTable& own = table(sequence, kind);
  AssignPages assign{.sequence = sequence, .pool = kind, .first = static_cast<uint32_t>(first), .filled = true};
  for (size_t entry = first; entry < own.end(); ++entry) assign.pages.push_back(own[entry]);
  if (!assign.pages.empty()) commands_.emplace_back(std::move(assign));
}

uint32_t PrefixCache::take_page(PagePool kind) {
  while (pool(kind).is_full() && !prefixes_.empty()) evict_for(kind);
  return pool(kind).take(Hold::pinned);
}

void PrefixCache::make_private(PagePool kind, uint32_t& page) {
  while (pool(kind).is_shared(page) && pool(kind).is_full() && !prefixes_.empty()) evict_for(kind);
  if (!pool(kind).is_shared(page)) return;
  const uint32_t copy = pool(kind).take(Hold::pinned);
  commands_.emplace_back(CopyBlock{store_of(kind), page, copy});
  pool(kind).release(std::exchange(page, copy), Hold::pinned);
}

// A rank forgets what a page held only when it is assigned as empty, so these pass through the sequence's table, in the
// entries that its filled pages are about to take.
void PrefixCache::make_room_for_copies(SequenceId sequence, PagePool kind) {
  if (traits_.shares_pages) return;
  std::vector<uint32_t>& set_aside = set_aside_[static_cast<size_t>(kind)];
  AssignPages assign{sequence, kind, static_cast<uint32_t>(table(sequence, kind).first)};
  while (set_aside.size() < pool(kind).repeated_pins()) assign.pages.push_back(set_aside.emplace_back(take_page(kind)));
  if (!assign.pages.empty()) commands_.emplace_back(std::move(assign));
}

void PrefixCache::give_back_room(PagePool kind) {
  std::vector<uint32_t>& set_aside = set_aside_[static_cast<size_t>(kind)];
  for (; set_aside.size() > pool(kind).repeated_pins(); set_aside.pop_back()) {
    pool(kind).release(set_aside.back(), Hold::pinned);
  }
}

void PrefixCache::touch(CachedPrefix& prefix) {
  prefix.last_used = ++clock_;
  for (CachedPrefix& other : prefixes_) {
    if (other.tokens.size() <= prefix.tokens.size() &&
        common_length(other.tokens, prefix.tokens) == other.tokens.size()) {
      other.last_needed = clock_;
    }
  }
}

// Full pages come free only from the tip of a branch, so the longest prefix of the oldest branch goes first, and one
// that lies within a running sequence last. Window pages are each snapshot's own.
void PrefixCache::evict_for(PagePool kind) {
  if (kind == PagePool::window) return evict_least_valuable();
  const auto victim = std::ranges::min_element(prefixes_, {}, [&](const CachedPrefix& prefix) {
    const bool is_running = pools_[kFull].is_pinned(prefix.tables[kFull].pages.back());
    return std::tuple(is_running, prefix.last_needed, SIZE_MAX - prefix.tokens.size());
  });
  ++evictions_;
  if (!drop_last_page(*victim)) erase(victim);
}

bool PrefixCache::drop_last_page(CachedPrefix& prefix) {
  const size_t length = (prefix.tables[kFull].end() - 1) * kPageTokens;
  if (prefix.slot || prefix.usable(length) == 0) return false;
  prefix.tokens.resize(length);
  for (const PagePool kind : kPools) {
    std::deque<uint32_t>& pages = prefix.tables[static_cast<size_t>(kind)].pages;
    if (pages.empty()) continue;
    pool(kind).release(pages.back(), Hold::kept);
    pages.pop_back();
  }
  return true;
}

void PrefixCache::evict_least_valuable() {
  std::vector<const Prefix*> all;
  for (const CachedPrefix& prefix : prefixes_) all.push_back(&prefix);
  ++evictions_;
  erase(std::next(prefixes_.begin(), static_cast<ptrdiff_t>(least_valuable(all, clock_))));
}

PrefixCache::Position PrefixCache::erase(Position prefix) {
  release(prefix->tables, Hold::kept);
  if (prefix->slot) {
    slots().release(*prefix->slot - tables_.size(), Hold::kept);
    commands_.emplace_back(FreeSequence{*prefix->slot});
  }
  return prefixes_.erase(prefix);
}

}  // namespace yoke
