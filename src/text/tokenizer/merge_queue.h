#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

namespace yoke {

// Possible merges, best rank first and then leftmost first. For a short word it is a heap. A heap of millions misses
// the cache at every level, so for a long word the ranks not yet reached wait in buckets, each sorted in its turn.
class MergeQueue {
 public:
  struct Entry {
    uint32_t rank, position;
  };

  // The queue must be empty.
  void begin_word(size_t length) { reached_rank_ = length < kLongWord ? UINT32_MAX : 0; }

  void push(Entry entry) {
    if (entry.rank > reached_rank_) return waiting_[entry.rank].push_back(entry.position);
    heap_.push_back(key(entry));
    std::ranges::push_heap(heap_, std::greater());
  }

  std::optional<Entry> pop() {
    if (heap_.empty() && bucket_.empty()) {
      if (waiting_.empty()) return std::nullopt;
      open_next_bucket();
    }
    if (!bucket_.empty()) {
      const Entry entry{reached_rank_, bucket_.back()};
      if (heap_.empty() || key(entry) < heap_.front()) {
        bucket_.pop_back();
        return entry;
      }
    }
    std::ranges::pop_heap(heap_, std::greater());
    const uint64_t best = heap_.back();
    heap_.pop_back();
    return Entry{static_cast<uint32_t>(best >> 32), static_cast<uint32_t>(best)};
  }

 private:
  static constexpr size_t kLongWord = 4096;

  static uint64_t key(Entry entry) { return uint64_t{entry.rank} << 32 | entry.position; }

  void open_next_bucket() {
    auto next = waiting_.extract(waiting_.begin());
    reached_rank_ = next.key();
    bucket_ = std::move(next.mapped());
    if (!std::ranges::is_sorted(bucket_)) std::ranges::sort(bucket_);
    std::ranges::reverse(bucket_);
  }

  uint32_t reached_rank_ = 0;
  std::vector<uint64_t> heap_;
  std::vector<uint32_t> bucket_;                       // Positions at the reached rank, descending.
  std::map<uint32_t, std::vector<uint32_t>> waiting_;  // Positions by rank.
};

}  // namespace yoke
