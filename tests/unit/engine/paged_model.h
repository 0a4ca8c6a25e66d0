#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "program/step.h"

namespace yoke {

// A model whose next token is a hash of all that came before.
inline TokenId next_token(std::span<const TokenId> tokens) {
  uint64_t hash = 0;
  for (const TokenId token : tokens) hash = random_bits(hash, token);
  return static_cast<TokenId>(hash % 100'000);
}

// Runs that model as a rank would, on pages that hold tokens. A page that is lost or given out twice changes a sample.
class PagedModel {
 public:
  PagedModel(const StepLimits& limits, size_t window) : limits_(limits), window_(window) {}

  StepResult run(const Step& step) {
    limits_.check(step);
    for (const CacheCommand& command : step.cache_commands)
      std::visit([this](const auto& each) { obey(each); }, command);
    StepResult result;
    for (const SequenceStep& each : step.sequences) {
      size_t end = each.position;
      for (const TokenId token : each.tokens) {
        const TokenId real = token == kPreviousSample ? previous_.at(each.sequence) : token;
        slot(PagePool::full, each.sequence, end) = real;
        if (window_ != 0) slot(PagePool::window, each.sequence, end) = real;
        ++end;
      }
    }
    for (const SequenceStep& each : step.sequences) {
      const size_t end = each.position + each.tokens.size();
      const std::vector<TokenId> all = read(PagePool::full, each.sequence, 0, end);
      // The whole chunk is stored before its first token looks back.
      const size_t oldest = window_ == 0 ? end : each.position + 1 - std::min<size_t>(each.position + 1, window_);
      const std::vector<TokenId> recent = read(PagePool::window, each.sequence, oldest, end);
      if (!std::ranges::equal(recent, std::span(all).subspan(oldest))) fail("the window's pages hold other tokens");
      if (each.output == Output::sample) result.samples.push_back(previous_[each.sequence] = next_token(all));
    }
    return result;
  }

 private:
  using Table = std::map<std::pair<PagePool, size_t>, uint32_t>;

  void obey(const auto& /*command*/) { fail("an unexpected cache command"); }
  void obey(const FreeSequence& command) { tables_.erase(command.sequence); }
  void obey(const AssignPages& command) {
    for (size_t i = 0; i < command.pages.size(); ++i) {
      tables_[command.sequence][{command.pool, command.first + i}] = command.pages[i];
      pages_[{command.pool, command.pages[i]}].fill(kNoToken);
    }
  }

  TokenId& slot(PagePool pool, SequenceId sequence, size_t position) {
    return pages_.at({pool, tables_.at(sequence).at({pool, position / kPageTokens})})[position % kPageTokens];
  }
  std::vector<TokenId> read(PagePool pool, SequenceId sequence, size_t begin, size_t end) {
    std::vector<TokenId> tokens;
    for (size_t position = begin; position < end; ++position) tokens.push_back(slot(pool, sequence, position));
    return tokens;
  }

  StepLimits limits_;
  size_t window_;
  std::map<SequenceId, Table> tables_;
  std::map<std::pair<PagePool, uint32_t>, std::array<TokenId, kPageTokens>> pages_;
  std::map<SequenceId, TokenId> previous_;
};

}  // namespace yoke
