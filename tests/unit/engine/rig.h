#pragma once

#include <deque>
#include <map>

#include "engine/scheduler.h"
#include "oracle/failure.h"
#include "unit/engine/paged_model.h"
#include "unit/engine/tokens.h"

namespace yoke {

inline constexpr CacheTraits kDense{}, kWindowed{.window = 100}, kRecurrent{.has_recurrent_state = true},
    kUnshared{.shares_pages = false};

// What the model generates, one token at a time and without a cache.
inline Tokens continuation(Tokens tokens, size_t count) {
  for (size_t i = 0; i < count; ++i) tokens.push_back(next_token(tokens));
  return {tokens.end() - static_cast<ptrdiff_t>(count), tokens.end()};
}

// Allows the multiples of one more than the tokens so far.
struct Multiples : Constraint {
  bool fill_mask(std::span<uint32_t> mask) override {
    if (accepted.size() == throws_at_mask) fail("no mask");
    for (size_t token = 0; token < kPagedVocabulary && accepted.size() != forbids_at; token += accepted.size() + 1) {
      mask[token / 32] |= 1U << token % 32;
    }
    return true;
  }
  void accept(TokenId token) override {
    if (accepted.size() == throws_at_token) fail("no token");
    accepted.push_back(token);
  }
  void roll_back(size_t count) override { accepted.resize(accepted.size() - count); }

  Tokens accepted;
  size_t throws_at_mask = SIZE_MAX, throws_at_token = SIZE_MAX, forbids_at = SIZE_MAX;
};

struct RigOptions {
  CacheTraits traits;
  size_t chunk = 128, sequences = 4, pages = 400, snapshots = 8, stages = 1, guesses = 0;

  // The window pool is as small as a plan may make it.
  StepLimits limits() const {
    const auto window = [&](size_t tokens) {
      return traits.window == 0 ? 0 : divide_up(traits.window - 1 + tokens, kPageTokens) + 1;
    };
    const size_t windows = std::min(pages, sequences * window(chunk) + snapshots * window(1));
    return {chunk, sequences + 2 * guesses, sequences, pages * kPageTokens, {pages, windows}, snapshots, guesses};
  }
};

// A scheduler with a rank behind it.
struct Rig {
  struct Outcome {
    Tokens tokens;
    std::vector<Event> events;
    std::optional<event::Finished> finished;
    std::string failure;
  };

  explicit Rig(const RigOptions& options = {})
      : limits(options.limits()),
        scheduler(limits, options.traits, kPagedVocabulary, options.stages),
        rank(limits, options.traits) {}

  // Submits what it can and accepts one result. Returns false if there was nothing to do.
  bool turn() {
    while (std::optional<Step> step = scheduler.next_step()) in_flight.push_back(rank.run(steps.emplace_back(*step)));
    const bool is_working = !in_flight.empty();
    if (is_working) {
      scheduler.accept(in_flight.front());
      in_flight.pop_front();
    }
    for (const auto& [id, event] : scheduler.take_events()) {
      Outcome& outcome = outcomes[id];
      EXPECT_TRUE(outcome.events.empty() || !is_last(outcome.events.back()));
      outcome.events.push_back(event);
      if (const auto* token = std::get_if<event::Token>(&event)) outcome.tokens.push_back(token->id);
      if (const auto* finished = std::get_if<event::Finished>(&event)) outcome.finished = *finished;
      if (const auto* failed = std::get_if<event::Failed>(&event)) outcome.failure = failed->message;
    }
    return is_working || scheduler.await_disk();
  }
  void turns(size_t count) {
    while (count-- != 0) turn();
  }
  void finish() {
    while (turn()) ASSERT_LT(steps.size(), 100'000);
    audit();
  }

  // Runs one request alone, checks its reply, and returns how much of its prompt was computed.
  size_t computed(const Request& request) {
    const uint64_t before = scheduler.counters().prefilled_tokens;
    const RequestId id = scheduler.add(request);
    finish();
    EXPECT_EQ(outcomes[id].tokens, continuation(request.prompt, request.max_tokens));
    const size_t count = scheduler.counters().prefilled_tokens - before;
    EXPECT_EQ(outcomes[id].finished.value_or(event::Finished()).cached_tokens + count, request.prompt.size());
    return count;
  }

  // With nothing running, the blocks in use are exactly those of the prefixes.
  void audit() const {
    std::array<std::set<uint32_t>, kStores> held;
    for (const CachedPrefix& prefix : scheduler.cache().prefixes()) {
      for (size_t i = 0; i < kPagePools; ++i)
        held[i].insert(prefix.tables[i].pages.begin(), prefix.tables[i].pages.end());
      if (prefix.slot) held.back().insert(*prefix.slot);
    }
    for (size_t i = 0; i < kStores; ++i) {
      EXPECT_EQ(scheduler.cache().pool(static_cast<Store>(i)).used(), held[i].size());
      EXPECT_EQ(scheduler.cache().pool(static_cast<Store>(i)).pinned(), 0);
    }
    EXPECT_EQ(scheduler.counters().running_requests + scheduler.counters().queued_requests, 0);
  }

  StepLimits limits;
  Scheduler scheduler;
  PagedModel rank;
  std::deque<StepResult> in_flight;
  std::vector<Step> steps;
  std::map<RequestId, Outcome> outcomes;
};

}  // namespace yoke
