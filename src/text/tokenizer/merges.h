#pragma once

#include <bitset>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/token.h"
#include "text/tokenizer/merge_queue.h"
#include "text/tokenizer/vocabulary.h"

namespace yoke {

// The ranked rules that join two adjacent tokens into one.
class Merges {
 public:
  // Working memory, kept from one word to the next.
  struct Scratch {
    struct Link {
      uint32_t previous, next;  // Positions of the neighbours that still stand.
      uint32_t rank;            // Of the rule that joins this token and the next.
    };
    std::vector<Link> links;
    MergeQueue queue;
  };

  Merges(const std::vector<std::pair<std::string, std::string>>& rules, const Vocabulary& vocabulary);

  // Applies the best-ranked rule, leftmost first, until none fits, and appends the outcome to `output`. Never makes a
  // token of `forbidden`, which is indexed by id and may be empty. Overwrites `word`. Takes O(n log n).
  void apply(std::span<TokenId> word, const std::vector<bool>& forbidden, Scratch& scratch,
             std::vector<TokenId>& output) const;

 private:
  static constexpr uint32_t kNoRank = UINT32_MAX;
  struct Slot {
    TokenId left, right;
    uint32_t rank = kNoRank;
  };
  struct Ends {
    uint8_t first, last;  // Bytes of a spelling.
  };

  size_t slot_of(TokenId left, TokenId right) const;
  size_t seam(TokenId left, TokenId right) const { return ends_[left].last << 8 | ends_[right].first; }
  void merge_run(std::span<TokenId> run, const std::vector<bool>& forbidden, Scratch& scratch,
                 std::vector<TokenId>& output) const;

  std::vector<Slot> slots_;       // A hash table with linear probing, whose size is a power of two.
  std::vector<TokenId> results_;  // By rank.
  std::vector<Ends> ends_;        // By id.
  // The pairs of bytes that meet in some rule. A word falls apart between any others, which keeps the queue short
  // where a tokenizer takes the whole text as one word.
  std::bitset<1 << 16> joined_seams_;
};

}  // namespace yoke
