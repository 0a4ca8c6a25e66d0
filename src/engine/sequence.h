#pragma once

#include <optional>
#include <set>

#include "engine/cache/disk_cache.h"
#include "engine/events.h"
#include "engine/speculation/drafts.h"
#include "engine/speculation/lookup.h"

namespace yoke {

// In the order of arrival, from 1.
using RequestId = uint64_t;

// A request on its way through the scheduler.
struct Sequence {
  RequestId id;
  Request request;
  Output output = Output::sample;  // With Output::logits it ends with its prompt.
  // The prompt, and every sample that has come back. They are all that is needed to run it again.
  std::vector<TokenId> tokens = request.prompt;
  std::optional<size_t> cached_tokens;          // Known once it has started.
  std::vector<TokenId> distinct_prompt_tokens;  // Once the repetition penalty has needed them.
  // While it is queued: another request that is about to compute their common prefix.
  RequestId leader = 0;
  size_t leader_position = 0;

  size_t furthest = 0;  // The most tokens for which a result has come.
  // Faults that came while it was in flight, and those of them that it may have caused. They are forgotten once it gets
  // to `cleared_at`, which is past the tokens that were in flight.
  size_t setbacks = 0, strikes = 0, cleared_at = 0;

  LookupGuesser lookup;
  DraftGuesser drafts;
  GuessCounts guess_counts;

  // What is lost when it is pre-empted.
  struct Run {
    SequenceId slot = 0;
    uint64_t first_step = 0;       // Results of earlier Steps belong to an earlier run.
    uint64_t last_step = 0;        // The latest that asked for a sample, or 0 during prefill.
    size_t position = 0;           // How many tokens have been sent to the ranks, guesses aside.
    size_t awaited = 0;            // Samples asked for that have not come back.
    std::vector<TokenId> guesses;  // That are being checked. The constraint has accepted them.
    bool awaits_drafts = false;
    bool is_promising = false;  // Whether its next guesses seem worth checking.
    // Positions at which it is saved in the cache: those where prompts branch, and others at intervals.
    std::set<size_t> branch_points;
    size_t checkpoint = SIZE_MAX;
    std::optional<DiskCache::Restore> restore;
  } run;

  size_t samples() const { return tokens.size() - request.prompt.size(); }
  bool is_suspect() const { return strikes >= 2; }
  // The last token always runs, since its output is needed.
  std::span<const TokenId> reusable() const { return std::span(tokens).first(tokens.size() - 1); }
  size_t unsent() const { return tokens.size() - run.position; }

  bool is_decoding() const { return run.last_step != 0; }
  bool is_prefilling() const { return !is_decoding() && !run.restore && unsent() != 0; }
  bool wants_another_sample(size_t context) const {
    return run.position < context && samples() + run.awaited < request.max_tokens;
  }
  // Decoding runs one token ahead of the results, unless a constraint or a guess must first see that token.
  bool needs_results() const {
    return request.constraint || run.is_promising || run.awaits_drafts || !run.guesses.empty();
  }
  bool can_decode(size_t context) const {
    return is_decoding() && run.awaited <= (needs_results() ? 0 : 1) && wants_another_sample(context);
  }

  // Chooses where a model that cannot go back is saved. `common` is how far the prompt follows some cached prefix.
  void plan_branch_points(size_t common);
  // Makes `position` a branch point, unless one lies less than a page before it. Returns the one that serves.
  size_t branch_near(size_t position);
  // Its part in a Step, which moves it on by `count` tokens. Guesses that the constraint forbids are dropped.
  SequenceStep advance(size_t count, std::span<const TokenId> guesses, size_t vocabulary, uint64_t step);
  // Ends the check of its guesses, of which so many were right.
  void settle_guesses(size_t right);

 private:
  Conditions next_conditions(size_t vocabulary);
  void add_history(Conditions& conditions);
};

}  // namespace yoke
