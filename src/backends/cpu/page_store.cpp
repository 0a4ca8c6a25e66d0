#include "backends/cpu/page_store.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/range.h"

namespace yoke::cpu {

PageStore::PageStore(const StepLimits& limits, size_t rank)
    : rank_(rank), entries_(divide_up(limits.context, kPageTokens)), written_ends_(limits.slots()) {
  for (std::vector<uint32_t>& table : tables_) table.resize(limits.sequences * entries_);
  for (size_t i = 0; i < kStores; ++i) {
    stores_[i].count =
        std::max<size_t>(limits.blocks(static_cast<Store>(i)), 1);  // Unassigned entries point at page 0.
  }
}

PageStore::Region PageStore::reserve(Store store, size_t bytes) {
  size_t& total = stores_[static_cast<size_t>(store)].bytes;
  return {store, std::exchange(total, total + round_up(bytes, kCacheLine))};
}

void PageStore::allocate() {
  for (Blocks& blocks : stores_) blocks.memory = Mapping(blocks.count * blocks.bytes);
}

void PageStore::prepare(const Step& step, StepResult& result) {
  for (const CacheCommand& command : step.cache_commands) {
    if (const auto* assign = std::get_if<AssignPages>(&command)) {
      uint32_t* table = tables_[static_cast<size_t>(assign->pool)].data() + assign->sequence * entries_;
      std::ranges::copy(assign->pages, table + assign->first);
      size_t& end = written_ends_[assign->sequence];
      if (assign->filled) end = std::max(end, (assign->first + assign->pages.size()) * kPageTokens);
    } else if (const auto* freed = std::get_if<FreeSequence>(&command)) {
      written_ends_[freed->sequence] = 0;
    } else if (const auto* exported = std::get_if<ExportBlock>(&command)) {
      result.blocks.emplace_back(block_bytes(exported->store), '\0');
    } else if (const auto* imported = std::get_if<ImportBlock>(&command)) {
      imported->part_of(rank_, block_bytes(imported->store));  // Refuses it before the threads copy.
    }
  }
  for (const SequenceStep& each : step.sequences) {
    written_ends_[each.sequence] = std::max(written_ends_[each.sequence], each.position + each.tokens.size());
  }
}

void PageStore::move_bytes(const Step& step, StepResult& result, size_t thread, size_t threads) const {
  const auto own_part = [&](Store store) { return even_piece(block_bytes(store), thread, threads); };
  const auto copy = [&](Store store, const void* from, void* to) {
    const Range part = own_part(store);
    std::memcpy(static_cast<char*>(to) + part.begin, static_cast<const char*>(from) + part.begin, part.size());
  };
  size_t exports = 0;
  for (const CacheCommand& command : step.cache_commands) {
    if (const auto* assign = std::get_if<AssignPages>(&command); assign != nullptr && !assign->filled) {
      // Products run past the last token with weights of zero, so what lies there must not be an old infinity.
      const Store store = store_of(assign->pool);
      const Range part = own_part(store);
      for (const size_t page : assign->pages) std::memset(block(store, page) + part.begin, 0, part.size());
    } else if (const auto* copied = std::get_if<CopyBlock>(&command)) {
      copy(copied->store, block(copied->store, copied->from), block(copied->store, copied->to));
    } else if (const auto* exported = std::get_if<ExportBlock>(&command)) {
      copy(exported->store, block(exported->store, exported->index), result.blocks[exports++].data());
    } else if (const auto* imported = std::get_if<ImportBlock>(&command)) {
      copy(imported->store, imported->parts[rank_].data(), block(imported->store, imported->index));
    }
  }
}

}  // namespace yoke::cpu
