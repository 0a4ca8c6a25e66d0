#pragma once

#include <array>
#include <vector>

#include "backends/cpu/mapping.h"
#include "backends/cpu/thread_pool.h"
#include "program/step.h"

namespace yoke::cpu {

// The memory of the attention caches, and each sequence's page tables. A page holds its tokens for every layer.
class PageStore {
 public:
  // One layer's place in every page of a pool.
  struct Region {
    size_t pool, offset;
  };

  explicit PageStore(const StepLimits& limits);

  Region reserve(PagePool pool, size_t bytes);
  void allocate();  // Once every layer has its region.

  void update_tables(const Step& step);
  // Zeroes this thread's part of the pages that the Step assigns. Products run past the last token with weights of
  // zero, so what lies there must not be another sequence's infinity.
  void clear_new_pages(const Step& step, size_t thread, size_t threads) const;

  // The furthest that the sequence has reached since it was freed. Its pages hold zeros from there on.
  size_t written_end(SequenceId sequence) const { return written_ends_[sequence]; }

  std::byte* find(Region region, SequenceId sequence, size_t entry) const {
    const Pool& pool = pools_[region.pool];
    return pool.memory.data() + pool.tables[sequence * entries_ + entry] * pool.page_bytes + region.offset;
  }

 private:
  struct Pool {
    size_t pages = 0, page_bytes = 0;
    std::vector<uint32_t> tables;  // [sequences][entries]
    Mapping memory;
  };

  size_t entries_;
  std::vector<size_t> written_ends_;
  std::array<Pool, kPagePools> pools_;
};

}  // namespace yoke::cpu
