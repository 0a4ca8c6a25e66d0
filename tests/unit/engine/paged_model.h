#pragma once

#include <algorithm>
#include <functional>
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
// The state in a slot is all of its certain tokens.
class PagedModel {
 public:
  PagedModel(const StepLimits& limits, const CacheTraits& traits) : limits_(limits), traits_(traits) {}

  StepResult run(const Step& step) {
    limits_.check(step);
    result_.clear();
    for (const auto [sequence, count] : step.kept_guesses) {
      std::copy_n(guessed_.at(sequence).begin(), count, std::back_inserter(blocks_[{Store::states, sequence}]));
    }
    for (const CacheCommand& command : step.cache_commands) {
      std::visit([this](const auto& each) { obey(each); }, command);
    }
    size_t rows = 0;
    for (const SequenceStep& each : step.sequences) store(each), rows += each.tokens.size();
    for (const SequenceStep& each : step.sequences) {
      const size_t end = each.position + each.tokens.size(), window = traits_.window;
      const Tokens all = read(PagePool::full, each.sequence, 0, end);
      // The whole chunk is stored before its first token looks back.
      const size_t oldest = window == 0 ? end : each.position + 1 - std::min<size_t>(each.position + 1, window);
      const Tokens recent = read(PagePool::window, each.sequence, oldest, end);
      if (!std::ranges::equal(recent, std::span(all).subspan(oldest))) fail("the window's pages hold other tokens");
      const auto certain = std::span(all).first(end - each.guesses);
      if (traits_.has_recurrent_state && !std::ranges::equal(blocks_[{Store::states, each.sequence}], certain)) {
        fail("the state holds other tokens");
      }
      if (each.sample_count() != 0) sample(each, all);
    }
    result_.model_s = 1 + row_cost * static_cast<float>(rows - 1);
    result_.drafter_s = draft_cost * static_cast<float>(result_.drafts.size());
    return result_;
  }

  // A draft of the token at a position is wrong if this says so.
  std::function<bool(size_t position)> errs_at = [](size_t) { return false; };
  float row_cost = 0, draft_cost = 0;  // As StepCosts has them.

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
    Tokens& guessed = guessed_[each.sequence] = {};
    if (!traits_.has_recurrent_state) state.resize(each.position);
    for (size_t end = each.position; const TokenId token : each.tokens) {
      const TokenId real = token == kPreviousSample ? std::max(previous_.at(each.sequence), 0) : token;
      slot(PagePool::full, each.sequence, end) = real;
      if (traits_.window != 0) slot(PagePool::window, each.sequence, end) = real;
      (end < each.position + each.certain_tokens() ? state : guessed).push_back(real);
      ++end;
    }
  }

  void sample(const SequenceStep& each, Tokens all) {
    const size_t count = each.sample_count(), first = all.size() + 1 - count;
    for (size_t i = 0; i < count; ++i) {
      const auto allowed = each.conditions.empty() ? std::vector<uint32_t>() : each.conditions.at(i).allowed;
      result_.samples.push_back(previous_[each.sequence] = next_token(std::span(all).first(first + i), allowed));
      if (each.wants_logprobs) result_.logprobs.push_back({-static_cast<float>(first + i)});
    }
    const auto samples = std::span(result_.samples).last(count);
    const size_t right = count_right(std::span(each.tokens).last(each.guesses), samples);
    all.resize(first + right), all.push_back(samples[right]);
    for (size_t i = 0; i < each.wanted_drafts; ++i) {
      slot(PagePool::full, each.sequence, all.size() - 1) = kNoToken;  // A drafter needs these pages.
      if (traits_.window != 0) slot(PagePool::window, each.sequence, all.size() - 1) = kNoToken;
      all.push_back(next_token(all) ^ (errs_at(all.size()) ? 1 : 0));
      result_.drafts.push_back(all.back());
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
  std::map<SequenceId, Tokens> guessed_;
  StepResult result_;
};

}  // namespace yoke
