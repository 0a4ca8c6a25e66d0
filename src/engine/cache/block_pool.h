#pragma once

#include <cstdint>
#include <vector>

#include "base/error.h"

namespace yoke {

// Counts who holds each block of a store. A running sequence pins its blocks; a cached prefix merely keeps them.
class BlockPool {
 public:
  enum class Hold : uint8_t { pinned, kept };

  explicit BlockPool(size_t capacity = 0) : capacity_(capacity) {}

  size_t capacity() const { return capacity_; }
  size_t used() const { return counts_.size() - free_.size(); }
  size_t pinned() const { return pinned_; }
  // Of all blocks, beyond each one's first.
  size_t repeated_pins() const { return pins_ - pinned_; }
  bool is_full() const { return used() == capacity_; }
  bool is_pinned(uint32_t block) const { return counts_[block].pins != 0; }
  bool is_shared(uint32_t block) const { return counts_[block].holders > 1; }

  // A block that was used before comes first, since its memory is already resident.
  uint32_t take(Hold kind) {
    if (is_full()) fail("all {} blocks of the cache are in use", capacity_);
    if (free_.empty()) {
      free_.push_back(counts_.size());
      counts_.emplace_back();
    }
    const uint32_t block = free_.back();
    free_.pop_back();
    hold(block, kind);
    return block;
  }

  void hold(uint32_t block, Hold kind) {
    ++counts_[block].holders;
    if (kind == Hold::pinned) ++pins_, pinned_ += counts_[block].pins++ == 0 ? 1 : 0;
  }

  void release(uint32_t block, Hold kind) {
    if (kind == Hold::pinned) --pins_, pinned_ -= --counts_[block].pins == 0 ? 1 : 0;
    if (--counts_[block].holders == 0) free_.push_back(block);
  }

 private:
  struct Counts {
    uint32_t holders = 0, pins = 0;
  };

  size_t capacity_, pinned_ = 0, pins_ = 0;
  std::vector<Counts> counts_;  // Of the blocks that were ever used.
  std::vector<uint32_t> free_;
};

}  // namespace yoke
