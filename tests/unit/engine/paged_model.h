#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <vector>

#include "base/hash.h"
#include "base/wire.h"
#include "engine/cache/prefix.h"

namespace yoke {

inline constexpr size_t kPagedVocabulary = 100'000;

// A model whose next token is a hash of all that came before, or else the first allowed token from there on.
inline TokenId next_token(std::span<const TokenId> tokens, std::span<const uint32_t> allowed = {}) {
  uint64_t hash = 0;
  for (const TokenId token : tokens) hash = random_bits(hash, token);
  for (size_t i = 0; i < kPagedVocabulary; ++i) {
    const size_t token = (hash % kPagedVocabulary + i) % kPagedVocabulary;
    if (allowed.empty() || (allowed[token / 32] >> token % 32 & 1) != 0) return static_cast<TokenId>(token);
  }
  return kNoToken;
}

// Runs that model as a rank would, on blocks that hold tokens. A page that is lost or given out twice changes a sample.
// The state in a slot is all of its tokens.
class PagedModel {
 public:
  PagedModel(const StepLimits& limits, const CacheTraits& traits) : limits_(limits), traits_(traits) {}

  StepResult run(const Step& step) {
    limits_.check(step);
    result_.clear();
    for (const CacheCommand& command : step.cache_commands) {
      std::visit([this](const auto& each) { obey(each); }, command);
    }
    for (const SequenceStep& each : step.sequences) store(each);
    for (const SequenceStep& each : step.sequences) {
      const size_t end = each.position + each.tokens.size(), window = traits_.window;
      const Tokens all = read(PagePool::full, each.sequence, 0, end);
      // The whole chunk is stored before its first token looks back.
      const size_t oldest = window == 0 ? end : each.position + 1 - std::min<size_t>(each.position + 1, window);
      const Tokens recent = read(PagePool::window, each.sequence, oldest, end);
      if (!std::ranges::equal(recent, std::span(all).subspan(oldest))) fail("the window's pages hold other tokens");
      if (traits_.has_recurrent_state && blocks_[{Store::states, each.sequence}] != all) {
        fail("the state holds other tokens");
      }
      if (each.output != Output::sample) continue;
      result_.samples.push_back(previous_[each.sequence] = next_token(all, each.allowed));
      if (each.wants_logprobs) result_.logprobs.push_back({-static_cast<float>(end)});
    }
    return result_;
  }

 private:
  using Tokens = std::vector<TokenId>;
  using Table = std::map<std::pair<PagePool, size_t>, uint32_t>;

  void obey(const FreeSequence& command) {
    tables_.erase(command.sequence);
    blocks_.erase({Store::states, command.sequence});
  }
  void obey(const AssignPages& command) {
    for (size_t i = 0; i < command.pages.size(); ++i) {
      tables_[command.sequence][{command.pool, command.first + i}] = command.pages[i];
      if (!command.filled) blocks_[{store_of(command.pool), command.pages[i]}].assign(kPageTokens, kNoToken);
    }
  }
  void obey(const CopyBlock& command) {
    blocks_[{command.store, command.to}] = blocks_.at({command.store, command.from});
  }
  void obey(const ExportBlock& command) {
    wire::Writer(result_.blocks.emplace_back())(blocks_.at({command.store, command.index}));
  }
  void obey(const ImportBlock& command) { wire::Reader(command.parts.at(0))(blocks_[{command.store, command.index}]); }

  void store(const SequenceStep& each) {
    Tokens& state = blocks_[{Store::states, each.sequence}];
    if (!traits_.has_recurrent_state) state.resize(each.position);
    for (size_t end = each.position; const TokenId token : each.tokens) {
      const TokenId real = token == kPreviousSample ? std::max(previous_.at(each.sequence), 0) : token;
      slot(PagePool::full, each.sequence, end) = real;
      if (traits_.window != 0) slot(PagePool::window, each.sequence, end) = real;
      state.push_back(real);
      ++end;
    }
  }

  TokenId& slot(PagePool pool, SequenceId sequence, size_t position) {
    return blocks_.at(
        {store_of(pool), tables_.at(sequence).at({pool, position / kPageTokens})})[position % kPageTokens];
  }
  Tokens read(PagePool pool, SequenceId sequence, size_t begin, size_t end) {
    Tokens tokens;
    while (begin < end) {
      const size_t count = std::min(end - begin, kPageTokens - begin % kPageTokens);
      const TokenId* first = &slot(pool, sequence, begin);
      tokens.insert(tokens.end(), first, first + count);
      begin += count;
    }
    return tokens;
  }

  StepLimits limits_;
  CacheTraits traits_;
  std::map<SequenceId, Table> tables_;
  std::map<std::pair<Store, uint32_t>, Tokens> blocks_;
  std::map<SequenceId, TokenId> previous_;
  StepResult result_;
};

}  // namespace yoke
