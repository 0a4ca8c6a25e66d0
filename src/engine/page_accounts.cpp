#include "engine/page_accounts.h"

#include <algorithm>

#include "base/error.h"
#include "base/range.h"

namespace yoke {

PageAccounts::PageAccounts(const StepLimits& limits, size_t window) : window_(window) {
  for (size_t i = 0; i < kPagePools; ++i) pools_[i] = {.capacity = limits.pages[i], .tables{limits.sequences, Table()}};
}

uint32_t PageAccounts::Pool::take() {
  if (free.empty() && ever_used == capacity) fail("all {} pages of the cache are in use", capacity);
  if (free.empty()) return ever_used++;
  const uint32_t page = free.back();
  free.pop_back();
  return page;
}

size_t PageAccounts::first_needed_entry(PagePool pool, size_t position) const {
  return pool == PagePool::full || window_ == 0 ? 0 : (position + 1 - std::min(position + 1, window_)) / kPageTokens;
}

void PageAccounts::extend(SequenceId sequence, size_t position, size_t count, Step& step) {
  for (const PagePool kind : {PagePool::full, PagePool::window}) {
    Pool& pool = pools_[static_cast<size_t>(kind)];
    if (pool.capacity == 0) continue;
    Table& table = pool.tables[sequence];
    for (; table.first < first_needed_entry(kind, position); ++table.first) {
      pool.free.push_back(table.pages.front());
      table.pages.pop_front();
    }
    AssignPages assign{sequence, kind, static_cast<uint32_t>(table.first + table.pages.size())};
    while (table.first + table.pages.size() < divide_up(position + count, kPageTokens)) {
      assign.pages.push_back(table.pages.emplace_back(pool.take()));
    }
    if (!assign.pages.empty()) step.cache_commands.emplace_back(std::move(assign));
  }
}

void PageAccounts::release(SequenceId sequence, Step& step) {
  for (Pool& pool : pools_) {
    Table& table = pool.tables[sequence];
    pool.free.insert(pool.free.end(), table.pages.rbegin(), table.pages.rend());
    table = {};
  }
  step.cache_commands.emplace_back(FreeSequence{sequence});
}

bool PageAccounts::can_resume_at(SequenceId sequence, size_t position) const {
  const Table& table = pools_[static_cast<size_t>(PagePool::window)].tables[sequence];
  return table.first <= first_needed_entry(PagePool::window, position);
}

}  // namespace yoke
