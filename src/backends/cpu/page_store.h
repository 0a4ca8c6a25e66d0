#pragma once

#include <array>
#include <vector>

#include "backends/cpu/mapping.h"
#include "backends/cpu/thread_pool.h"
#include "program/step.h"

namespace yoke::cpu {

// The memory of the attention caches and of recurrent state, and each sequence's page tables. A block, which is a page
// or a slot of state, holds every layer's part.
class PageStore {
 public:
  // One layer's place in every block of a store.
  struct Region {
    Store store;
    size_t offset;
  };

  PageStore(const StepLimits& limits, size_t rank);

  Region reserve(Store store, size_t bytes);
  void allocate();  // Once every layer has its region.

  // The Step's cache commands take two moves. One thread updates the tables and makes room for the exports. Then each
  // takes its own part of every block through all of the commands, so that none waits for another.
  void prepare(const Step& step, StepResult& result);
  void move_bytes(const Step& step, StepResult& result, size_t thread, size_t threads) const;

  // The furthest that the sequence has reached since it was freed. Its pages hold zeros from there on.
  size_t written_end(SequenceId sequence) const { return written_ends_[sequence]; }

  std::byte* find(Region region, SequenceId sequence, size_t entry) const {
    return block(region.store, tables_[static_cast<size_t>(region.store)][sequence * entries_ + entry]) + region.offset;
  }
  std::byte* state(Region region, SequenceId sequence) const { return block(Store::states, sequence) + region.offset; }

 private:
  struct Blocks {
    size_t count = 0, bytes = 0;
    Mapping memory;
  };

  size_t block_bytes(Store store) const { return stores_[static_cast<size_t>(store)].bytes; }
  std::byte* block(Store store, size_t index) const {
    return stores_[static_cast<size_t>(store)].memory.data() + index * block_bytes(store);
  }

  size_t rank_, entries_;
  std::vector<size_t> written_ends_;
  std::array<std::vector<uint32_t>, kPagePools> tables_;  // [sequences][entries]
  std::array<Blocks, kStores> stores_;
};

}  // namespace yoke::cpu
