// Requests that outlive their ranks, on a model that is a hash.
#include <algorithm>

#include "unit/engine/rig.h"

namespace yoke {
namespace {

using testing::HasSubstr;

// The rank and all that was in flight are lost, and a new one has `options`.
void disrupt(Rig& rig, FaultKind kind, const RigOptions& options) {
  rig.scheduler.interrupt(Fault{kind, 0, "it broke"});
  rig.in_flight.clear();
  rig.limits = options.limits();
  std::destroy_at(&rig.rank);
  std::construct_at(&rig.rank, rig.limits, options.traits);
  rig.scheduler.restart(rig.limits, options.traits, options.stages);
}

bool is_in_flight(const Rig& rig, TokenId token) {
  return std::ranges::any_of(std::span(rig.steps).last(rig.in_flight.size()), [&](const Step& step) {
    return std::ranges::any_of(step.sequences, [&](const auto& each) { return each.tokens.back() == token; });
  });
}

TEST(Replay, RequestsGoOnUnchangedWheneverTheFaultComesAndWhateverThePlanThen) {
  for (const CacheTraits& traits : {kDense, kWindowed, kRecurrent, kUnshared}) {
    for (size_t turns = 0; turns < 30; ++turns) {
      Rig rig({.traits = traits, .stages = 3});
      const std::vector<Tokens> prompts = {counting(300), counting(320), counting(5, 7)};
      for (const Tokens& prompt : prompts) rig.scheduler.add({prompt, 20});
      rig.turns(turns);
      disrupt(rig, FaultKind::crash, {.traits = traits, .chunk = 64, .sequences = 2, .pages = 12});
      rig.finish();
      for (size_t i = 0; i < prompts.size(); ++i) {
        const Rig::Outcome& outcome = rig.outcomes[i + 1];
        ASSERT_EQ(outcome.tokens, continuation(prompts[i], 20));
        size_t done = 0;
        for (const Event& event : outcome.events) {
          const auto* progress = std::get_if<event::Progress>(&event);
          ASSERT_TRUE(progress == nullptr || std::exchange(done, progress->done) <= progress->done);
        }
      }
      EXPECT_EQ(rig.scheduler.counters().prompt_tokens, 625);
      EXPECT_EQ(rig.scheduler.counters().generated_tokens, 60);
    }
  }
}

TEST(Replay, ARequestThatBreaksTheRanksEveryTimeFailsAlone) {
  constexpr TokenId kPoison = 150;
  for (size_t place = 0; place < 3; ++place) {
    Rig rig;
    const auto prompt = [&](size_t i) { return i == place ? Tokens{1, kPoison} : counting(3 + i); };
    for (size_t i = 0; i < 3; ++i) rig.scheduler.add({prompt(i), 6});
    size_t faults = 0;
    for (bool is_working = true; is_working && faults < 10;) {
      const size_t before = rig.steps.size();
      while (std::optional<Step> step = rig.scheduler.next_step()) {
        rig.in_flight.push_back(rig.rank.run(rig.steps.emplace_back(*step)));
      }
      if (rig.steps.size() != before && is_in_flight(rig, kPoison)) {
        ++faults;
        disrupt(rig, FaultKind::crash, {});
      } else if (!rig.in_flight.empty()) {
        rig.scheduler.accept(rig.in_flight.front());
        rig.in_flight.pop_front();
      } else {
        is_working = rig.turn();
      }
    }
    EXPECT_EQ(faults, 3);
    for (size_t i = 0; i < 3; ++i) {
      EXPECT_EQ(rig.outcomes[i + 1].tokens, i == place ? Tokens() : continuation(prompt(i), 6));
    }
    EXPECT_THAT(rig.outcomes[place + 1].failure, HasSubstr("each of 3 attempts; it broke"));
  }
}

TEST(Replay, ARequestThatGetsOnSurvivesAnyNumberOfFaults) {
  Rig rig;
  rig.scheduler.add({counting(5), 200});
  for (int fault = 0; fault < 20; ++fault) {
    rig.turns(9);
    disrupt(rig, FaultKind::crash, {});
  }
  rig.finish();
  EXPECT_EQ(rig.outcomes[1].tokens, continuation(counting(5), 200));
}

TEST(Replay, ALinkThatAlwaysFailsIsNotTheRequestsFault) {
  Rig rig;
  rig.scheduler.add({counting(5)});
  size_t faults = 0;
  for (; rig.scheduler.next_step() && faults < 20; ++faults) disrupt(rig, FaultKind::link, {});
  EXPECT_EQ(faults, 8);
  rig.finish();
  EXPECT_TRUE(std::get<event::Failed>(rig.outcomes[1].events.back()).is_outage);
}

TEST(Replay, ARequestThatTheSurvivorsHaveNoRoomForFailsAlone) {
  Rig rig;
  rig.scheduler.add({counting(200), 20});
  rig.scheduler.add({counting(5), 20});
  rig.turns(4);
  disrupt(rig, FaultKind::node, {.pages = 2});
  rig.scheduler.add({counting(129), 20});
  rig.finish();
  EXPECT_THAT(rig.outcomes[1].failure, HasSubstr("hold a context of 128"));
  EXPECT_EQ(rig.outcomes[2].tokens, continuation(counting(5), 20));
  EXPECT_THAT(rig.outcomes[3].failure, HasSubstr("has 129 tokens"));
}

}  // namespace
}  // namespace yoke
