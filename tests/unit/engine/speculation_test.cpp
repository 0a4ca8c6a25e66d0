#include <gmock/gmock.h>

#include <algorithm>

#include "oracle/dice.h"
#include "unit/engine/rig.h"

namespace yoke {
namespace {

constexpr GuessSources kAllDrafts{.drafter = true, .is_fixed = true}, kDraftsThatPay{.drafter = true};

Tokens tokens_of(const std::vector<Guess>& guesses) {
  Tokens tokens;
  for (const Guess guess : guesses) tokens.push_back(guess.token);
  return tokens;
}

TEST(Lookup, FollowsTheLongestEarlierPassage) {
  const Tokens text = {9, 2, 3, 50, 1, 2, 3, 60, 61, 62, 8, 2, 3, 70, 1, 2, 3};
  EXPECT_EQ(tokens_of(LookupGuesser().guess(text, 3)), (Tokens{60, 61, 62}));
  EXPECT_EQ(tokens_of(LookupGuesser().guess(Tokens{1, 2, 3, 4, 2}, 3)), Tokens()) << "one token is no match";
  EXPECT_EQ(tokens_of(LookupGuesser().guess(Tokens{7, 1, 2, 1, 2}, 5)), (Tokens{1, 2, 1, 2, 1}));
  EXPECT_EQ(tokens_of(LookupGuesser().guess(Tokens{1}, 5)), Tokens());
}

TEST(Lookup, ResumesWhereItLeftOffAfterAnEdit) {
  const Tokens file = counting(20, 100) + Tokens{1, 5, 6} + counting(20, 200) + Tokens{2, 5, 6} + counting(20, 300);
  Tokens text = file;
  LookupGuesser lookup;
  lookup.guess(text, 1);
  text = text + counting(20, 100) + Tokens{3, 5, 6};
  EXPECT_EQ(tokens_of(lookup.guess(text, 2)), (Tokens{200, 201}));
}

TEST(Lookup, LearnsHowOftenItIsRight) {
  Tokens text = {1, 2};
  LookupGuesser lookup;
  for (TokenId other = 100; other < 150; ++other) lookup.guess(text = text + Tokens{other, 1, 2}, 1);
  EXPECT_LT(lookup.guess(text, 1).at(0).chance, 0.03);
}

TEST(StepCosts, FindsTheSlopeThroughDriftAndPauses) {
  for (const double slope : {0.02, 0.2, 0.9}) {
    Dice dice;
    StepCosts costs;
    double base_s = 0.01;
    for (size_t step = 0; step < 300; ++step, base_s *= 1.005) {
      const size_t rows = dice.below(2) == 0 ? 1 : dice.from_to(2, 8);
      const double noise = dice.between(0.95F, 1.05F) * (step % 97 == 0 ? 30 : 1);
      costs.record(rows, base_s * (1 + slope * static_cast<double>(rows - 1)) * noise, 3, 3 * 0.25 * base_s);
    }
    EXPECT_NEAR(costs.row(), slope, 0.03 + slope / 10);
    EXPECT_NEAR(costs.draft(), 0.25, 0.05);
  }
}

TEST(Speculation, RightGuessesSaveStepsAndWrongOnesChangeNothing) {
  for (const CacheTraits& traits : {kDense, kWindowed, kRecurrent}) {
    for (const bool are_wrong : {false, true}) {
      Rig rig({.traits = traits, .guesses = 4});
      rig.scheduler.speculate(kAllDrafts);
      rig.rank.errs_at = [&](size_t) { return are_wrong; };
      rig.computed({.prompt = counting(10), .max_tokens = 301, .reuse_cache = false});
      const Counters counters = rig.scheduler.counters();
      EXPECT_EQ(counters.steps, are_wrong ? 301 : 61);
      EXPECT_EQ(counters.guesses.right, are_wrong ? 0 : 240);
      EXPECT_EQ(counters.guesses.checked, are_wrong ? 4 * 296 + 3 + 2 + 1 : 240);
    }
  }
}

TEST(Speculation, AReplyEndsAtItsStopTokenAndItsStateIsCachedThere) {
  const Tokens prompt = counting(70), reply = continuation(prompt, 40);
  for (size_t length = 20; length < 27; ++length) {
    Rig rig({.traits = kRecurrent, .guesses = 5});
    rig.scheduler.speculate(kAllDrafts);
    const RequestId id = rig.scheduler.add({.prompt = prompt, .stop_tokens = {reply[length]}, .top_logprobs = 0});
    rig.finish();
    const Tokens said = without_last(reply, reply.size() - length);
    EXPECT_EQ(rig.outcomes[id].tokens, said);
    size_t position = prompt.size();
    for (const Event& event : rig.outcomes[id].events) {
      const auto* token = std::get_if<event::Token>(&event);
      if (token == nullptr) continue;
      EXPECT_EQ(token->logprobs.value().sampled, -static_cast<float>(position++));
    }
    EXPECT_EQ(rig.computed({prompt + said + counting(3), 9}), 3);
  }
}

TEST(Speculation, EachGuessHasTheHistoryThatAPlainStepWouldHave) {
  const Tokens prompt = counting(6), all = prompt + continuation(prompt, 30);
  for (const size_t context : {0, 1, 3, 9}) {
    Rig rig({.guesses = 4});
    rig.scheduler.speculate(kAllDrafts);
    rig.computed({prompt, 30, {.repetition_penalty = 2}, context});
    for (const Step& step : rig.steps) {
      const SequenceStep& entry = step.sequences.at(0);
      for (size_t end = entry.position + entry.certain_tokens(); const Conditions& conditions : entry.conditions) {
        const size_t first = context == 0 ? 0 : end - std::min(end, context);
        EXPECT_EQ(conditions.history, Tokens(&all[first], &all[end++]));
        EXPECT_EQ(conditions.generated_from, first < 6 ? 6 - first : 0);
      }
    }
  }
}

// Allows all but every third token, in a way that depends on how many it has accepted.
struct Thirds : Multiples {
  static std::vector<uint32_t> mask_after(size_t count) {
    return std::vector<uint32_t>(divide_up(kPagedVocabulary, 32), ~(0x49249249U << count % 3));
  }
  bool fill_mask(std::span<uint32_t> mask) override {
    std::ranges::copy(mask_after(accepted.size()), mask.begin());
    return true;
  }
};

// Requests come, share prompts, are cancelled, pre-empted and replayed, all while guesses are in flight.
TEST(Speculation, ACrowdInLittleMemoryGetsItsUsualReplies) {
  Dice dice;
  for (size_t round = 0; round < 48; ++round) {
    const RigOptions options{.traits = std::array{kDense, kWindowed, kRecurrent, kUnshared}[round % 4],
                             .chunk = std::array<size_t, 3>{5, 40, 128}[round % 3],
                             .pages = dice.from_to(5, 12),
                             .stages = dice.from_to(1, 3),
                             .guesses = dice.from_to(1, kMostGuesses)};
    SCOPED_TRACE(round);
    Rig rig(options);
    const auto prepare = [&] {
      rig.scheduler.speculate(round % 8 < 4 ? kAllDrafts : kDraftsThatPay);
      rig.rank.errs_at = [](size_t position) { return random_bits(1, position) % 5 == 0; };
    };
    prepare();
    std::map<RequestId, Request> requests;
    for (size_t i = 0; i < 12; ++i) {
      Request request{counting(dice.from_to(1, 150)), dice.from_to(1, 320)};
      if (dice.below(3) == 0) request.constraint = std::make_shared<Thirds>();
      requests.emplace(rig.scheduler.add(request), request);
      rig.turns(dice.below(20));
      if (dice.below(5) == 0) rig.scheduler.cancel(dice.from_to(1, i + 1));
      if (dice.below(8) != 0) continue;
      rig.scheduler.interrupt(std::nullopt);
      rig.scheduler.restart(rig.limits, options.traits, options.stages);
      rig.in_flight.clear(), rig.rank = PagedModel(rig.limits, options.traits);
      prepare();
    }
    rig.finish();
    EXPECT_GT(rig.scheduler.counters().guesses.right, 0);
    for (const auto& [id, request] : requests) {
      const Rig::Outcome& outcome = rig.outcomes[id];
      ASSERT_TRUE(outcome.finished) << outcome.failure;
      const size_t whole = std::min(request.max_tokens, rig.limits.context + 1 - request.prompt.size());
      EXPECT_TRUE(outcome.finished->reason == FinishReason::cancelled || outcome.tokens.size() == whole);
      Tokens expected = request.prompt;
      for (size_t i = 0; i < outcome.tokens.size(); ++i) {
        expected.push_back(next_token(expected, request.constraint ? Thirds::mask_after(i) : std::vector<uint32_t>()));
      }
      EXPECT_EQ(request.prompt + outcome.tokens, expected);
    }
  }
}

// In the second half of a long reply.
double guesses_for_each_step(size_t wrong_one_in, float row_cost, float draft_cost) {
  Rig rig({.guesses = kMostGuesses});
  rig.scheduler.speculate(kDraftsThatPay);
  rig.rank.errs_at = [=](size_t position) { return random_bits(2, position) % wrong_one_in == 0; };
  rig.rank.row_cost = row_cost, rig.rank.draft_cost = draft_cost;
  rig.computed({counting(10), 1000});
  double guesses = 0;
  const auto later = std::span(rig.steps).last(rig.steps.size() / 2);
  for (const Step& step : later) guesses += step.sequences.at(0).guesses;
  return guesses / static_cast<double>(later.size());
}

TEST(Speculation, TheNumberOfGuessesFollowsAcceptanceAndCost) {
  EXPECT_GT(guesses_for_each_step(1000, 0.02F, 0.02F), 12);
  EXPECT_THAT(guesses_for_each_step(3, 0.05F, 0.1F), testing::AllOf(testing::Gt(1.5), testing::Lt(5)));
  EXPECT_LT(guesses_for_each_step(1, 0.02F, 0.02F), 0.01) << "never right";
  EXPECT_LT(guesses_for_each_step(3, 1, 0.1F), 0.2) << "a row costs as much as a Step";
  EXPECT_LT(guesses_for_each_step(3, 0.05F, 1), 0.2) << "so does a draft";
}

}  // namespace
}  // namespace yoke
