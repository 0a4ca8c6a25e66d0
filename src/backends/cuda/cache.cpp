#include "backends/cuda/cache.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/range.h"

namespace yoke::cuda {

static_assert(kPageKeys == kPageTokens);

Cache::Cache(const StepLimits& limits, size_t rank, const Stream& stream)
    : limits_(limits), rank_(rank), entries_(divide_up(limits.context, kPageTokens)), stream_(stream) {
  const size_t bytes = kPagePools * limits.sequences * entries_ * sizeof(uint32_t);
  tables_ = Memory::on_device(bytes, "the page tables");
  check(cudaMemsetAsync(tables_.data(), 0, bytes, stream.get()), "clearing memory");
}

Cache::Region Cache::reserve(Store store, size_t bytes) {
  constexpr size_t kAlignment = 256;
  size_t& total = block_bytes_[static_cast<size_t>(store)];
  return {store, std::exchange(total, total + round_up(bytes, kAlignment))};
}

void Cache::allocate() {
  for (size_t i = 0; i < kStores; ++i) {
    // Unassigned entries point at page 0. Clearing keeps what another program left out of exported blocks.
    const size_t bytes = std::max<size_t>(limits_.blocks(static_cast<Store>(i)), 1) * block_bytes_[i];
    stores_[i] = Memory::on_device(bytes, "the cache");
    check(cudaMemsetAsync(stores_[i].data(), 0, bytes, stream_.get()), "clearing memory");
  }
}

std::byte* Cache::block(Store store, size_t index) const {
  return stores_[static_cast<size_t>(store)].data() + index * block_bytes(store);
}

uint32_t* Cache::table(size_t pool, SequenceId sequence) const {
  return tables_.data<uint32_t>() + (pool * limits_.sequences + sequence) * entries_;
}

CacheView Cache::pages(Region region, CacheView shape) const {
  shape.data = block(region.store, 0) + region.offset;
  shape.page_bytes = block_bytes(region.store);
  shape.tables = table(static_cast<size_t>(region.store), 0);
  shape.entries = static_cast<int>(entries_);
  return shape;
}

StateView Cache::state(Region region) const {
  return {reinterpret_cast<float*>(block(Store::states, 0) + region.offset),
          block_bytes(Store::states) / sizeof(float)};
}

// The kernels never use what lies past a sequence's end, so nothing needs clearing or forgetting.
void Cache::obey(const Step& step, StepResult& result) const {
  for (const CacheCommand& command : step.cache_commands) {
    if (const auto* assign = std::get_if<AssignPages>(&command)) {
      stream_.copy(table(static_cast<size_t>(assign->pool), assign->sequence) + assign->first, assign->pages.data(),
                   assign->pages.size() * sizeof(uint32_t));
    } else if (const auto* copy = std::get_if<CopyBlock>(&command)) {
      stream_.copy(block(copy->store, copy->to), block(copy->store, copy->from), block_bytes(copy->store));
    } else if (const auto* exported = std::get_if<ExportBlock>(&command)) {
      std::string& bytes = result.blocks.emplace_back(block_bytes(exported->store), '\0');
      stream_.copy(bytes.data(), block(exported->store, exported->index), bytes.size());
      stream_.wait();
    } else if (const auto* imported = std::get_if<ImportBlock>(&command)) {
      const std::string& part = imported->part_of(rank_, block_bytes(imported->store));
      if (!part.empty()) stream_.copy(block(imported->store, imported->index), part.data(), part.size());
    }
  }
}

}  // namespace yoke::cuda
