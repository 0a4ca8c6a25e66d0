#include "backends/cpu/page_store.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/range.h"

namespace yoke::cpu {

PageStore::PageStore(const StepLimits& limits)
    : entries_(divide_up(limits.context, kPageTokens)), written_ends_(limits.sequences) {
  for (size_t i = 0; i < kPagePools; ++i) {
    pools_[i].pages = std::max<size_t>(limits.pages[i], 1);  // Unassigned entries point at page 0.
    pools_[i].tables.resize(limits.sequences * entries_);
  }
}

PageStore::Region PageStore::reserve(PagePool pool, size_t bytes) {
  size_t& page_bytes = pools_[static_cast<size_t>(pool)].page_bytes;
  return {static_cast<size_t>(pool), std::exchange(page_bytes, page_bytes + bytes)};
}

void PageStore::allocate() {
  for (Pool& pool : pools_) pool.memory = Mapping(pool.pages * pool.page_bytes);
}

void PageStore::update_tables(const Step& step) {
  for (const CacheCommand& command : step.cache_commands) {
    if (const auto* assign = std::get_if<AssignPages>(&command)) {
      uint32_t* table = pools_[static_cast<size_t>(assign->pool)].tables.data() + assign->sequence * entries_;
      std::ranges::copy(assign->pages, table + assign->first);
    }
    if (const auto* freed = std::get_if<FreeSequence>(&command)) written_ends_[freed->sequence] = 0;
  }
  for (const SequenceStep& each : step.sequences) {
    written_ends_[each.sequence] = std::max(written_ends_[each.sequence], each.position + each.tokens.size());
  }
}

void PageStore::clear_new_pages(const Step& step, size_t thread, size_t threads) const {
  for (const CacheCommand& command : step.cache_commands) {
    if (const auto* assign = std::get_if<AssignPages>(&command)) {
      const Pool& pool = pools_[static_cast<size_t>(assign->pool)];
      const Range part = even_piece(pool.page_bytes, thread, threads);
      for (const size_t page : assign->pages) {
        std::memset(pool.memory.data() + page * pool.page_bytes + part.begin, 0, part.size());
      }
    }
  }
}

}  // namespace yoke::cpu
