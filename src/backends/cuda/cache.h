#pragma once

#include <array>

#include "backends/cuda/runtime.h"
#include "program/step.h"

namespace yoke::cuda {

// The pages, the recurrent state and the page tables. A block holds every layer's part.
class Cache {
 public:
  // One layer's place in every block of a store.
  struct Region {
    Store store;
    size_t offset;
  };

  Cache(const StepLimits& limits, size_t rank, const Stream& stream);

  Region reserve(Store store, size_t bytes);
  void allocate();  // Once every layer has its region.
  // `shape` gives all but the addresses.
  CacheView pages(Region region, CacheView shape) const;
  StateView state(Region region) const;

  void obey(const Step& step, StepResult& result) const;

 private:
  size_t block_bytes(Store store) const { return block_bytes_[static_cast<size_t>(store)]; }
  std::byte* block(Store store, size_t index) const;
  uint32_t* table(size_t pool, SequenceId sequence) const;

  StepLimits limits_;
  size_t rank_, entries_;
  const Stream& stream_;
  Memory tables_;  // [pool][sequence][entry]
  std::array<size_t, kStores> block_bytes_{};
  std::array<Memory, kStores> stores_;
};

}  // namespace yoke::cuda
