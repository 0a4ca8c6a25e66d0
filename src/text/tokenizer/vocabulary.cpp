#include "text/tokenizer/vocabulary.h"

#include <bit>

#include "base/error.h"
#include "text/tokenizer/tokenizer_file.h"

namespace yoke {

Vocabulary::Vocabulary(std::vector<std::pair<std::string, TokenId>> tokens)
    : count_(tokens.size()), slots_(std::bit_ceil(3 * count_ + 1), kFree) {
  spellings_.reserve(count_);
  for (auto& [text, id] : tokens) {
    if (static_cast<size_t>(id) >= spellings_.size()) spellings_.resize(id + 1);
    if (!spellings_[id].empty()) {
      fail("model.vocab gives id {} to both {} and {}; expected one token", id, quote(spellings_[id]), quote(text));
    }
    TokenId& slot = slots_[slot_of(text)];
    if (slot != kFree) fail("model.vocab gives {} both id {} and id {}; expected one id", quote(text), slot, id);
    slot = id;
    spellings_[id] = std::move(text);
  }
}

std::optional<TokenId> Vocabulary::find(std::string_view spelling) const {
  const TokenId id = slots_[slot_of(spelling)];
  return id == kFree ? std::nullopt : std::optional(id);
}

size_t Vocabulary::slot_of(std::string_view spelling) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = std::hash<std::string_view>()(spelling) & mask;
  while (slots_[slot] != kFree && spellings_[slots_[slot]] != spelling) slot = (slot + 1) & mask;
  return slot;
}

}  // namespace yoke
