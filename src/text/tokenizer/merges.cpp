#include "text/tokenizer/merges.h"

#include <bit>

#include "base/error.h"
#include "text/tokenizer/tokenizer_file.h"

namespace yoke {

Merges::Merges(const std::vector<std::pair<std::string, std::string>>& rules, const Vocabulary& vocabulary)
    : slots_(std::bit_ceil(2 * rules.size() + 1)), ends_(vocabulary.id_limit()) {
  for (size_t id = 0; id < ends_.size(); ++id) {
    const std::string_view spelling = vocabulary.spelling(static_cast<TokenId>(id));
    if (!spelling.empty()) ends_[id] = {static_cast<uint8_t>(spelling.front()), static_cast<uint8_t>(spelling.back())};
  }
  results_.reserve(rules.size());
  for (uint32_t rank = 0; rank < rules.size(); ++rank) {
    const auto id_of = [&](std::string_view spelling) {
      const std::optional<TokenId> id = vocabulary.find(spelling);
      if (!id) fail("model.merges[{}] needs the token {}, which model.vocab lacks", rank, quote(spelling));
      return *id;
    };
    const TokenId left = id_of(rules[rank].first), right = id_of(rules[rank].second);
    results_.push_back(id_of(rules[rank].first + rules[rank].second));
    slots_[slot_of(left, right)] = {left, right, rank};
    joined_seams_.set(seam(left, right));
  }
}

size_t Merges::slot_of(TokenId left, TokenId right) const {
  const size_t mask = slots_.size() - 1;
  const uint64_t key = static_cast<uint64_t>(left) << 22 | static_cast<uint64_t>(right);
  size_t slot = (key * 0x9E3779B97F4A7C15 >> 40) & mask;
  while (slots_[slot].rank != kNoRank && (slots_[slot].left != left || slots_[slot].right != right)) {
    slot = (slot + 1) & mask;
  }
  return slot;
}

void Merges::apply(std::span<TokenId> word, const std::vector<bool>& forbidden, Scratch& scratch,
                   std::vector<TokenId>& output) const {
  for (size_t begin = 0, end = 1; end <= word.size(); ++end) {
    if (end < word.size() && joined_seams_[seam(word[end - 1], word[end])]) continue;
    merge_run(word.subspan(begin, end - begin), forbidden, scratch, output);
    begin = end;
  }
}

void Merges::merge_run(std::span<TokenId> run, const std::vector<bool>& forbidden, Scratch& scratch,
                       std::vector<TokenId>& output) const {
  if (run.size() >= UINT32_MAX) fail("found a word of {} characters; the limit is {}", run.size(), UINT32_MAX - 1);
  const auto size = static_cast<uint32_t>(run.size());
  auto& links = scratch.links;
  auto& queue = scratch.queue;
  const auto consider = [&](uint32_t position) {
    auto& link = links[position];
    link.rank = link.next < size ? slots_[slot_of(run[position], run[link.next])].rank : kNoRank;
    if (link.rank == kNoRank || (!forbidden.empty() && forbidden[results_[link.rank]])) return;
    queue.push({link.rank, position});
  };

  queue.begin_word(size);
  links.resize(size);
  for (uint32_t position = 0; position < size; ++position) {
    links[position] = {position - 1, position + 1, kNoRank};
    consider(position);
  }
  while (const std::optional<MergeQueue::Entry> entry = queue.pop()) {
    const auto [rank, position] = *entry;
    auto& link = links[position];
    if (link.rank != rank) continue;  // One of the two tokens has changed since it was queued.
    run[position] = results_[rank];
    links[link.next].rank = kNoRank;
    link.next = links[link.next].next;
    if (link.next < size) links[link.next].previous = position;
    if (position > 0) consider(link.previous);
    consider(position);
  }
  for (uint32_t position = 0; position < size; position = links[position].next) output.push_back(run[position]);
}

}  // namespace yoke
