#include "unit/cpu/script.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/range.h"

namespace yoke {

Script::Script(size_t vocabulary, size_t window) : vocabulary_(vocabulary), window_(window) {
  for (Pool& pool : pools_) {
    for (uint32_t page = 0; page < kPages; ++page) pool.free.insert(pool.free.begin() + dice_.below(page + 1), page);
  }
}

void Script::assign_pages(PagePool kind, const Entry& entry) {
  Pool& pool = pools_[static_cast<size_t>(kind)];
  auto& table = pool.tables[entry.sequence];
  while (kind == PagePool::window && !table.empty() &&
         (table.begin()->first + 1) * kPageTokens + window_ <= entry.position + 1) {
    pool.free.push_back(table.extract(table.begin()).mapped());
  }
  const size_t first = table.empty() ? entry.position / kPageTokens : table.rbegin()->first + 1;
  AssignPages assign{entry.sequence, kind, static_cast<uint32_t>(first)};
  for (size_t index = first; index < divide_up(entry.position + entry.count, kPageTokens); ++index) {
    if (pool.free.empty()) fail("a script needs more than {} pages", kPages);
    assign.pages.push_back(table[index] = pool.free.back());
    pool.free.pop_back();
  }
  if (!assign.pages.empty()) next_.cache_commands.emplace_back(std::move(assign));
}

Step& Script::add(const std::vector<Entry>& entries) {
  for (const Entry& entry : entries) {
    assign_pages(PagePool::full, entry);
    if (window_ != 0) assign_pages(PagePool::window, entry);
    std::vector<TokenId> tokens(entry.count);
    for (TokenId& token : tokens) token = static_cast<TokenId>(dice_.below(vocabulary_));
    next_.sequences.push_back({entry.sequence, static_cast<uint32_t>(entry.position), tokens, entry.output});
    next_.sequences.back().guesses = entry.guesses;
  }
  return steps_.emplace_back(std::exchange(next_, {}));
}

Script& Script::add_guesses() {
  add({{0, 0, 57}, {1, 0, 4, Output::logits, 3}});  // From the very start, and none is right.
  add({{0, 57, 16, Output::logits, 15}, {1, 1, 2, Output::logits, 1}});
  keep(0, 2), keep(1, 1);  // The first has gone into another page, and comes back.
  add({{0, 60, 8, Output::logits, 7}, {2, 0, 40}, {1, 3, 1}});
  keep(0, 7);
  add({{1, 4, 6, Output::logits, 2}});
  add({{0, 68, 3, Output::logits, 2}});
  keep(1, 1);  // Another Step has come between.
  add({{1, 9, 2}, {0, 69, 1}});
  return *this;
}

Script& Script::add_chunks(const std::vector<size_t>& counts) {
  for (const size_t count : counts) add({{0, std::exchange(chunked_tokens_, chunked_tokens_ + count), count}});
  return *this;
}

void Script::free(SequenceId sequence) {
  for (Pool& pool : pools_) {
    for (const auto& [index, page] : pool.tables[sequence]) pool.free.push_back(page);
    pool.tables.erase(sequence);
  }
  next_.cache_commands.emplace_back(FreeSequence{sequence});
}

StepLimits Script::limits() const {
  StepLimits limits{.pages = {kPages, window_ == 0 ? 0 : kPages}};
  for (const Step& step : steps_) {
    size_t tokens = 0, outputs = 0;
    for (const SequenceStep& sequence : step.sequences) {
      limits.tokens = std::max(limits.tokens, tokens += sequence.tokens.size());
      limits.output_rows = std::max(limits.output_rows, outputs += sequence.output_rows());
      limits.sequences = std::max<size_t>(limits.sequences, sequence.sequence + 1);
      limits.guesses = std::max<size_t>(limits.guesses, sequence.guesses);
      limits.context = std::max(limits.context, sequence.position + sequence.tokens.size());
    }
  }
  for (const Step& step : steps_) limits.check(step);
  return limits;
}

}  // namespace yoke
