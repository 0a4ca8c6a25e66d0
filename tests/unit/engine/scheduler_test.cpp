#include "engine/scheduler.h"

#include <cmath>
#include <numeric>

#include "base/range.h"
#include "oracle/dice.h"
#include "oracle/failure.h"
#include "unit/engine/paged_model.h"

namespace yoke {
namespace {

using testing::ElementsAre;
using Tokens = std::vector<TokenId>;

Tokens counting(size_t count, TokenId first = 1) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

Tokens joined(Tokens first, const Tokens& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// What the model generates, one token at a time and without a cache.
Tokens continuation(Tokens tokens, size_t count) {
  for (size_t i = 0; i < count; ++i) tokens.push_back(next_token(tokens));
  return {tokens.end() - static_cast<ptrdiff_t>(count), tokens.end()};
}

// A scheduler with a rank behind it. Pools are as small as they can be.
struct Rig {
  static constexpr size_t kSequences = 3, kContext = 320;

  explicit Rig(size_t chunk = 16, size_t window = 0)
      : limits{chunk,
               kSequences,
               kSequences,
               kContext,
               {kSequences * kContext / kPageTokens,
                window == 0 ? 0 : kSequences * divide_up(window + chunk + kPageTokens - 2, kPageTokens)}},
        scheduler(limits, window),
        rank(limits, window) {}

  std::vector<Completion> generate(const std::vector<Request>& requests, const Scheduler::OnToken& on_token = {}) {
    scheduler.begin(requests);
    steps.clear();
    for (std::deque<StepResult> in_flight;; in_flight.pop_front()) {
      for (std::optional<Step> step; in_flight.size() < most_in_flight && (step = scheduler.next_step());) {
        in_flight.push_back(rank.run(steps.emplace_back(*step)));
      }
      if (in_flight.empty()) return scheduler.completions();
      scheduler.accept(in_flight.front(), on_token);
    }
  }

  // Returns how much of the prompt was cached.
  size_t expect_right(const Request& request) {
    const Completion completion = generate({request})[0];
    EXPECT_EQ(completion.tokens, continuation(request.prompt, request.max_tokens));
    EXPECT_EQ(steps[0].sequences[0].position, completion.cached_tokens);
    return completion.cached_tokens;
  }

  StepLimits limits;
  Scheduler scheduler;
  PagedModel rank;
  size_t most_in_flight = 4;
  std::vector<Step> steps;
};

TEST(Scheduler, PromptsGoInChunksAndDecodingRunsOneAhead) {
  Scheduler scheduler = Rig(4).scheduler;
  const auto next = [&] { return scheduler.next_step().value().sequences.at(0); };
  scheduler.begin(std::vector<Request>{{counting(6), 3}});
  SequenceStep entry = next();
  EXPECT_TRUE(entry.position == 0 && entry.tokens == counting(4) && entry.output == Output::none);
  entry = next();
  EXPECT_TRUE(entry.position == 4 && entry.tokens == counting(2, 5) && entry.output == Output::sample);
  entry = next();
  EXPECT_TRUE(entry.position == 6 && entry.tokens == Tokens{kPreviousSample});
  EXPECT_FALSE(scheduler.next_step());
  scheduler.accept({}, {});
  EXPECT_FALSE(scheduler.next_step());
  scheduler.accept({{50}}, {});
  EXPECT_EQ(next().position, 7);
  scheduler.accept({{51}}, {});
  EXPECT_FALSE(scheduler.next_step());  // The last token is already on its way.
  scheduler.accept({{52}}, {});
  EXPECT_THAT(scheduler.completions()[0].tokens, ElementsAre(50, 51, 52));
}

TEST(Scheduler, ABatchDecodesInOneStep) {
  Rig rig;
  rig.generate({{counting(3), 9}, {counting(40), 9}, {counting(10), 9}});
  ASSERT_EQ(rig.steps.size(), 4 + 8);
  for (size_t i = 4; i < rig.steps.size(); ++i) EXPECT_EQ(rig.steps[i].sequences.size(), 3);
  EXPECT_FAILURE(rig.generate(std::vector(4, Request{{1}})), "a batch of 4");
}

TEST(Scheduler, AStopTokenEndsARequestAndIsLeftOut) {
  const Tokens prompt = counting(5), expected = continuation(prompt, 9);
  Tokens streamed;
  const auto completions =
      Rig().generate({{.prompt = prompt, .stop_tokens = {expected[3]}}, {prompt, 9}}, [&](size_t index, TokenId token) {
        if (index == 0) streamed.push_back(token);
        return true;
      });
  EXPECT_EQ(completions[0].tokens, continuation(prompt, 3));
  EXPECT_EQ(streamed, completions[0].tokens);
  EXPECT_EQ(completions[0].samples, 4);
  EXPECT_EQ(completions[0].finish_reason, FinishReason::stop);
  EXPECT_EQ(completions[1].tokens, expected);
  EXPECT_EQ(completions[1].finish_reason, FinishReason::length);
}

TEST(Scheduler, TheContextEndsARequest) {
  for (const size_t room : {0, 1, 5}) {
    const Tokens prompt = counting(Rig::kContext - room);
    const Completion completion = Rig().generate({{prompt}})[0];
    EXPECT_EQ(completion.tokens, continuation(prompt, room + 1));  // The last sample needs no place in the cache.
    EXPECT_EQ(completion.finish_reason, FinishReason::length);
  }
}

TEST(Scheduler, TheCallbackCancelsOneRequestAndCancelEndsAll) {
  Rig rig;
  size_t calls = 0;
  const auto completions = rig.generate({{{1}}, {{2}}, {{3}, 1}}, [&](size_t index, TokenId) {
    if (++calls == 7) rig.scheduler.cancel();
    return index != 0;
  });
  EXPECT_EQ(calls, 7);
  EXPECT_EQ(completions[0].tokens, continuation({1}, 1));
  EXPECT_EQ(completions[1].tokens, continuation({2}, 5));
  EXPECT_EQ(completions[0].finish_reason, FinishReason::cancelled);
  EXPECT_EQ(completions[1].finish_reason, FinishReason::cancelled);
  EXPECT_EQ(completions[2].finish_reason, FinishReason::length);
}

TEST(Scheduler, ASmallerBatchRunsAfterOneThatEndedInAnException) {
  Rig rig;
  EXPECT_FAILURE(rig.generate({{{1}}, {{2}}}, [](size_t, TokenId) -> bool { fail("from the callback"); }), "callback");
  rig.expect_right({{1, 7}, 9});
}

TEST(Scheduler, BadResultsAreErrors) {
  Scheduler scheduler = Rig().scheduler;
  scheduler.begin(std::vector<Request>{{counting(6)}});
  scheduler.next_step();
  scheduler.next_step();
  EXPECT_FAILURE(scheduler.accept({{kNoToken}}, {}), "no token can follow position 6");
  EXPECT_FAILURE(scheduler.accept({{1, 2}}, {}), "2 samples; expected 1");
}

TEST(Scheduler, ReusesTheCommonPrefix) {
  Rig rig;
  const Tokens prompt = counting(100), answered = joined(prompt, continuation(prompt, 5));
  EXPECT_EQ(rig.expect_right({prompt, 5}), 0);
  EXPECT_EQ(rig.expect_right({joined(answered, {7, 8}), 5}), 104);  // The last sample never ran.
  EXPECT_EQ(rig.expect_right({prompt, 5}), 99);
  EXPECT_EQ(rig.expect_right({joined(counting(30), counting(50)), 5}), 30);
  EXPECT_EQ(rig.expect_right({.prompt = prompt, .max_tokens = 5, .reuse_cache = false}), 0);
}

TEST(Scheduler, StartsAfreshWhereTheWindowHasMovedOn) {
  Rig rig(16, 20);
  rig.expect_right({counting(200), 5});
  EXPECT_EQ(rig.expect_right({counting(190), 5}), 189);
  EXPECT_EQ(rig.expect_right({counting(100), 5}), 0);
}

TEST(Scheduler, ScoringGoesInChunksAndForgetsWhatWasCached) {
  Rig rig;
  rig.expect_right({counting(10), 2});
  const Tokens text = counting(5, 50);
  for (const auto& [position, count] : {std::pair{0, 3}, {3, 2}}) {
    const Step step = rig.scheduler.scoring_step(text, position);
    rig.rank.run(step);
    EXPECT_EQ(step.sequences.at(0).tokens, counting(count, 50 + position));
    EXPECT_EQ(step.sequences[0].output, Output::logits);
  }
  EXPECT_EQ(rig.expect_right({counting(10), 2}), 0);
}

TEST(Scheduler, HistoriesHoldTheLatestTokensAndMarkThoseGenerated) {
  const Tokens prompt = counting(6), all = joined(prompt, continuation(prompt, 8));
  for (const size_t in_flight : {1, 4}) {
    for (const size_t context : {0, 1, 4, 9}) {
      Rig rig;
      rig.most_in_flight = in_flight;
      rig.generate({{prompt, 8, {.presence_penalty = 1}, context}, {prompt, 8}});
      ASSERT_EQ(rig.steps.size(), 8);
      for (size_t end = 6; const Step& step : rig.steps) {
        const size_t first = context == 0 ? 0 : end - std::min(end, context);
        Tokens history = step.sequences.at(0).history;
        if (history.back() == kPreviousSample) history.back() = all[end - 1];
        EXPECT_EQ(history, Tokens(&all[first], &all[end]));
        EXPECT_EQ(step.sequences[0].generated_from, first < 6 ? 6 - first : 0);
        EXPECT_THAT(step.sequences.at(1).history, ElementsAre());
        ++end;
      }
    }
  }
}

// Prompts begin with some of what their sequence last saw, and requests end in every way.
TEST(Scheduler, RandomConversationsMatchPlainGeneration) {
  Dice dice;
  for (int trial = 0; trial < 60; ++trial) {
    const size_t chunk = dice.from_to(3, 100);
    Rig rig(chunk, trial % 3 == 0 ? 0 : dice.from_to(1, 140));
    rig.most_in_flight = dice.from_to(1, 5);
    std::array<Tokens, Rig::kSequences> seen;
    for (int turn = 0; turn < 8; ++turn) {
      std::vector<Request> requests(dice.from_to(1, Rig::kSequences));
      std::vector<Tokens> expected;
      std::array<size_t, Rig::kSequences> until_cancelled{};
      for (size_t i = 0; i < requests.size(); ++i) {
        if (dice.below(2) == 0 || seen[i].size() > 200)
          seen[i].resize(std::min<size_t>(dice.below(200), seen[i].size()));
        const size_t added = dice.from_to(seen[i].empty() ? 1 : 0, 80), count = dice.from_to(1, 30),
                     ending = dice.below(3);
        const Tokens prompt = joined(seen[i], counting(added, turn * 100));
        const Tokens longer = continuation(prompt, count + 1);
        requests[i] = {prompt, ending == 0 ? count : 40};
        Tokens& answer = expected.emplace_back(longer.begin(), longer.end() - 1);
        if (ending == 1)
          requests[i].stop_tokens = {longer.back()},
          answer.erase(std::ranges::find(answer, longer.back()), answer.end());
        if (ending == 2) until_cancelled[i] = count;
        seen[i] = joined(prompt, longer);
      }
      const auto completions = rig.generate(requests, [&](size_t i, TokenId) { return --until_cancelled[i] != 0; });
      for (size_t i = 0; i < requests.size(); ++i)
        ASSERT_EQ(completions[i].tokens, expected[i]) << trial << ", " << turn;
    }
  }
}

TEST(Request, SettingsOutOfRangeAreNamed) {
  const auto check = [](const Sampling& sampling) { Request{{0, 9}, 1, sampling}.check(10); };
  check({.logit_bias = {{9, -HUGE_VALF}}, .top_p = 0, .min_p = 1});
  EXPECT_USAGE_ERROR(Request().check(10), "the prompt is empty");
  EXPECT_USAGE_ERROR((Request{{1}, 0}.check(10)), "max-tokens is 0");
  EXPECT_USAGE_ERROR(Request{{10}}.check(10), "token id 10");
  EXPECT_USAGE_ERROR(Request{{kPreviousSample}}.check(10), "token id -1");
  EXPECT_USAGE_ERROR(check({.temperature = std::nanf("")}), "the temperature is nan");
  EXPECT_USAGE_ERROR(check({.top_p = 1.5F}), "top-p is 1.5");
  EXPECT_USAGE_ERROR(check({.min_p = -1}), "min-p is -1");
  EXPECT_USAGE_ERROR(check({.repetition_penalty = 0}), "the repetition penalty is 0");
  EXPECT_USAGE_ERROR(check({.logit_bias = {{10, 1}}}), "token id 10");
  EXPECT_USAGE_ERROR(check({.logit_bias = {{1, HUGE_VALF}}}), "the bias of token 1");
}

}  // namespace
}  // namespace yoke
