#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/token.h"

namespace yoke {

// The model's own tokens, by id and by spelling. Ids may have gaps.
class Vocabulary {
 public:
  // Throws if an id or a spelling is repeated.
  explicit Vocabulary(std::vector<std::pair<std::string, TokenId>> tokens);

  std::optional<TokenId> find(std::string_view spelling) const;
  // Empty for an id that is not in use.
  std::string_view spelling(TokenId id) const {
    return static_cast<size_t>(id) < spellings_.size() ? spellings_[id] : std::string_view();
  }
  size_t count() const { return count_; }
  size_t id_limit() const { return spellings_.size(); }

 private:
  // The slot that holds `spelling`, or the free one where it belongs.
  size_t slot_of(std::string_view spelling) const;

  static constexpr TokenId kFree = -1;
  size_t count_;
  std::vector<std::string> spellings_;
  std::vector<TokenId> slots_;  // A hash table with linear probing, whose size is a power of two.
};

}  // namespace yoke
