// Batching and the life of a request, on a model that is a hash.
#include <cmath>

#include "unit/engine/rig.h"

namespace yoke {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Scheduler, PromptsGoInChunksAndDecodingRunsOneAhead) {
  Rig rig({.chunk = 4, .stages = 3});
  Scheduler& scheduler = rig.scheduler;
  const auto next = [&] { return scheduler.next_step().value().sequences.at(0); };
  scheduler.add({counting(6), 3});
  SequenceStep entry = next();
  EXPECT_TRUE(entry.position == 0 && entry.tokens == counting(4) && entry.output == Output::none);
  entry = next();
  EXPECT_TRUE(entry.position == 4 && entry.tokens == counting(2, 5) && entry.output == Output::sample);
  entry = next();
  EXPECT_TRUE(entry.position == 6 && entry.tokens == Tokens{kPreviousSample});
  EXPECT_FALSE(scheduler.next_step());
  scheduler.accept({});
  EXPECT_FALSE(scheduler.next_step());
  scheduler.accept({{50}});
  EXPECT_EQ(next().position, 7);
  scheduler.accept({{51}});
  EXPECT_FALSE(scheduler.next_step());  // The last token is already on its way.
  scheduler.accept({{52}});
  rig.finish();
  EXPECT_THAT(rig.outcomes[1].tokens, ElementsAre(50, 51, 52));
}

TEST(Scheduler, ProgressComesFirstAndLogprobsGoToWhoAsked) {
  Rig rig;
  rig.computed({counting(100), 1});
  const RequestId plain = rig.scheduler.add({{7}, 9});
  const RequestId id = rig.scheduler.add({.prompt = counting(100) + counting(100), .max_tokens = 2, .top_logprobs = 0});
  rig.finish();
  const std::vector<Event>& events = rig.outcomes[id].events;
  ASSERT_EQ(events.size(), 4);
  EXPECT_THAT(std::get<event::Progress>(events[0]), testing::FieldsAre(100, 100));
  EXPECT_EQ(std::get<event::Token>(events[2]).logprobs.value_or(Logprobs()).sampled, -201);
  EXPECT_THAT(std::get<event::Finished>(events[3]), testing::FieldsAre(FinishReason::length, 100, 2, testing::_));
  EXPECT_FALSE(std::get<event::Token>(rig.outcomes[plain].events[3]).logprobs);
  const RequestId longer = rig.scheduler.add({counting(300, 500), 1});
  rig.finish();
  EXPECT_THAT(std::get<event::Progress>(rig.outcomes[longer].events[2]), testing::FieldsAre(0, 256));
}

TEST(Scheduler, AWholeBatchReadsItsPromptsAndThenDecodesInOneStep) {
  Rig rig({.chunk = 16});
  rig.scheduler.put_prompts_first(true);
  for (const size_t length : {3, 40, 10}) rig.scheduler.add({counting(length), 9});
  rig.finish();
  ASSERT_EQ(rig.steps.size(), 4 + 8);
  for (size_t i = 4; i < rig.steps.size(); ++i) EXPECT_EQ(rig.steps[i].sequences.size(), 3);
}

TEST(Scheduler, ALongPromptStallsNeitherAStreamNorAShortPrompt) {
  Rig rig({.chunk = 512});
  const RequestId stream = rig.scheduler.add({counting(5), 100});
  rig.turns(3);
  const RequestId large = rig.scheduler.add({counting(9000, 10), 1});
  rig.turns(10);
  const RequestId small = rig.scheduler.add({counting(50, 20), 5});
  rig.turns(7);
  EXPECT_EQ(rig.outcomes[stream].tokens.size(), 20);
  EXPECT_TRUE(rig.outcomes[small].finished);
  for (const Step& step : rig.steps) {
    for (const SequenceStep& each : step.sequences) EXPECT_LE(each.tokens.size(), 128);
  }
  rig.finish();
  EXPECT_EQ(rig.outcomes[large].tokens, continuation(counting(9000, 10), 1));
}

// A Step that needs the sample of one of the last stages - 1 would leave the first stage idle.
TEST(Scheduler, StreamsAndPromptsFillAPipeline) {
  for (const auto& [streams, prompt] : {std::pair{6, 1}, {3, 1}, {1, 5000}}) {
    Rig rig({.sequences = 8, .stages = 3});
    for (int i = 0; i < streams; ++i) rig.scheduler.add({{i}, 200});
    rig.scheduler.add({counting(prompt), 1});
    rig.turns(40);
    std::map<SequenceId, size_t> last_steps, counts;
    for (size_t i = 10; i < 40; ++i) {
      for (const SequenceStep& each : rig.steps.at(i).sequences) {
        if (each.output != Output::sample) continue;
        EXPECT_GE(i - std::exchange(last_steps[each.sequence], i), 3);
        ++counts[each.sequence];
      }
    }
    EXPECT_THAT(counts, testing::AllOf(testing::SizeIs(streams), testing::Each(testing::Pair(testing::_, 10))));
  }
}

TEST(Scheduler, AStopTokenEndsARequestAndIsLeftOut) {
  const Tokens prompt = counting(5), expected = continuation(prompt, 9);
  Rig rig;
  rig.scheduler.add({.prompt = prompt, .stop_tokens = {expected[3]}});
  rig.scheduler.add({prompt, 9});
  rig.finish();
  EXPECT_EQ(rig.outcomes[1].tokens, continuation(prompt, 3));
  EXPECT_THAT(rig.outcomes[1].finished, testing::Optional(testing::FieldsAre(FinishReason::stop, 0, 4, testing::_)));
  EXPECT_EQ(rig.outcomes[2].tokens, expected);
}

TEST(Scheduler, TheContextEndsARequest) {
  for (const size_t room : {0, 1, 5}) {
    Rig rig({.pages = 5});
    const Tokens prompt = counting(rig.limits.context - room);
    for (const RequestId id : {rig.scheduler.add({prompt}), rig.scheduler.add({prompt})}) {
      rig.finish();
      EXPECT_EQ(rig.outcomes[id].tokens, continuation(prompt, room + 1));  // The last sample needs no place.
    }
  }
}

TEST(Scheduler, ACancelledRequestGetsNoMoreWork) {
  Rig rig({.sequences = 1});
  for (const TokenId token : {1, 2, 3}) rig.scheduler.add({{token}, 20});
  rig.turns(5);
  const size_t steps = rig.steps.size();
  rig.scheduler.cancel(1);
  rig.scheduler.cancel(2);
  rig.finish();
  EXPECT_EQ(rig.steps.size(), steps + 20);
  EXPECT_EQ(rig.outcomes[1].tokens, continuation({1}, 5));
  EXPECT_THAT(rig.outcomes[2].finished,
              testing::Optional(testing::FieldsAre(FinishReason::cancelled, 0, 0, testing::_)));
  EXPECT_EQ(rig.outcomes[3].tokens, continuation({3}, 20));
}

TEST(Scheduler, AConstraintSeesEachTokenBeforeTheNextMaskAndKeepsUpWithTheBatch) {
  Rig rig;
  const auto constraint = std::make_shared<Multiples>();
  rig.scheduler.add({.prompt = {1}, .max_tokens = 20, .constraint = constraint});
  rig.scheduler.add({{2}, 20});
  rig.finish();
  EXPECT_EQ(rig.steps.size(), 20);
  EXPECT_EQ(constraint->accepted, rig.outcomes[1].tokens);
  for (TokenId i = 0; i < 20; ++i) EXPECT_EQ(constraint->accepted.at(i) % (i + 1), 0);
  EXPECT_EQ(rig.outcomes[2].tokens, continuation({2}, 20));
}

TEST(Scheduler, OneRequestsFailureSparesTheRest) {
  for (const size_t sequences : {1, 4}) {
    Rig rig({.traits = kRecurrent, .sequences = sequences});
    for (const auto fault : {&Multiples::throws_at_mask, &Multiples::throws_at_token, &Multiples::forbids_at}) {
      const auto constraint = std::make_shared<Multiples>();
      (*constraint).*fault = 3;
      rig.scheduler.add({.prompt = {1}, .constraint = constraint});
    }
    rig.scheduler.add({{2}, 20});
    rig.finish();
    EXPECT_EQ(rig.outcomes[1].failure, "no mask");
    EXPECT_EQ(rig.outcomes[2].failure, "no token");
    EXPECT_THAT(rig.outcomes[3].failure, HasSubstr("no token can follow position 3"));
    EXPECT_EQ(rig.outcomes[4].tokens, continuation({2}, 20));
  }
}

TEST(Scheduler, AResultOfTheWrongSizeIsAnError) {
  Rig rig;
  rig.scheduler.add({counting(6)});
  rig.scheduler.next_step();
  EXPECT_FAILURE(rig.scheduler.accept({{1, 2}}), "2 samples; expected 1");
}

TEST(Scheduler, RepliesThatOutgrowThePagesArePreemptedAndGoOnUnchanged) {
  for (const CacheTraits& traits : {kDense, kWindowed, kRecurrent, kUnshared}) {
    for (const bool prompts_first : {false, true}) {
      Rig rig({.traits = traits, .pages = 10, .stages = prompts_first ? 3U : 1U});
      rig.scheduler.put_prompts_first(prompts_first);
      for (TokenId i = 1; i <= 4; ++i) rig.scheduler.add({counting(40, i), 400});
      rig.finish();
      for (TokenId i = 1; i <= 4; ++i) EXPECT_EQ(rig.outcomes[i].tokens, continuation(counting(40, i), 400));
      EXPECT_THAT(rig.scheduler.counters().preemptions, testing::AllOf(testing::Ge(3), testing::Le(12)));
    }
  }
}

TEST(Scheduler, ScoringGoesInChunksOfTheOutputRows) {
  Rig rig;
  rig.scheduler.add({.prompt = counting(6), .reuse_cache = false}, Output::logits);
  rig.finish();
  ASSERT_EQ(rig.steps.size(), 2);
  EXPECT_EQ(rig.steps[1].sequences.at(0).tokens, counting(2, 5));
  for (const Step& step : rig.steps) EXPECT_EQ(step.sequences.at(0).output, Output::logits);
}

TEST(Scheduler, HistoriesHoldTheLatestTokensAndMarkThoseGenerated) {
  const Tokens prompt = counting(6), all = prompt + continuation(prompt, 8);
  for (const size_t context : {0, 1, 4, 9}) {
    Rig rig;
    rig.scheduler.add({prompt, 8, {.repetition_penalty = 2}, context});
    rig.scheduler.add({prompt, 8});
    rig.finish();
    ASSERT_EQ(rig.steps.size(), 8);
    for (size_t end = 6; const Step& step : rig.steps) {
      const size_t first = context == 0 ? 0 : end - std::min(end, context);
      Tokens history = step.sequences.at(0).conditions.at(0).history;
      if (history.back() == kPreviousSample) history.back() = all[end - 1];
      EXPECT_EQ(history, Tokens(&all[first], &all[end]));
      EXPECT_EQ(step.sequences[0].conditions[0].generated_from, first < 6 ? 6 - first : 0);
      EXPECT_THAT(step.sequences.at(1).conditions, ElementsAre());
      ++end;
    }
  }
}

TEST(Scheduler, HistoriesDoNotGrowWithALongPrompt) {
  Tokens prompt(3000, 7);
  prompt[1500] = 4;
  const Tokens reply = continuation(prompt, 2);
  for (const auto& [sampling, seen] :
       {std::pair{Sampling{.repetition_penalty = 2}, Tokens{4, 7}}, {Sampling{.presence_penalty = 1}, Tokens()}}) {
    Rig rig;
    rig.computed({prompt, 3, sampling});
    const Conditions& last = rig.steps.back().sequences.at(0).conditions.at(0);
    EXPECT_EQ(last.history, (seen + Tokens{reply[0], kPreviousSample}));
    EXPECT_EQ(last.generated_from, seen.size());
  }
}

TEST(Request, SettingsOutOfRangeAreNamed) {
  const auto check = [](const Sampling& sampling) { Request{{0, 9}, 1, sampling}.check(10); };
  check({.logit_bias = {{9, -HUGE_VALF}}, .top_p = 0, .min_p = 1});
  EXPECT_USAGE_ERROR(Request().check(10), "the prompt is empty");
  EXPECT_USAGE_ERROR((Request{{1}, 0}.check(10)), "max-tokens is 0");
  EXPECT_USAGE_ERROR(Request{{10}}.check(10), "token id 10");
  EXPECT_USAGE_ERROR(Request{{kPreviousSample}}.check(10), "token id -1");
  EXPECT_USAGE_ERROR((Request{.prompt = {1}, .top_logprobs = 21}.check(10)), "top-logprobs is 21");
  EXPECT_USAGE_ERROR(check({.temperature = std::nanf("")}), "the temperature is nan");
  EXPECT_USAGE_ERROR(check({.top_p = 1.5F}), "top-p is 1.5");
  EXPECT_USAGE_ERROR(check({.min_p = -1}), "min-p is -1");
  EXPECT_USAGE_ERROR(check({.repetition_penalty = 0}), "the repetition penalty is 0");
  EXPECT_USAGE_ERROR(check({.logit_bias = {{10, 1}}}), "token id 10");
  EXPECT_USAGE_ERROR(check({.logit_bias = {{1, HUGE_VALF}}}), "the bias of token 1");
}

}  // namespace
}  // namespace yoke
