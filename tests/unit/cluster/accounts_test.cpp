#include "cluster/accounts_clock.h"
#include "cluster/accounts_rehearsal.h"
#include "unit/comm/ranks.h"

namespace yoke {
namespace {

using namespace std::chrono_literals;
using Kind = Exchange::Kind;

ExchangeLog::Tally& tally_of(ExchangeLog::Tallies& tallies, Kind kind, size_t size_class) {
  return tallies[static_cast<size_t>(kind)][size_class];
}

TEST(ExchangeLog, CountsOnlyWhileOpenAndKeepsOnlyWhatHasRoom) {
  on_each(join(2, local_transports().front()), [](Group& group) {
    ExchangeLog::Tallies tallies;
    std::vector<ExchangeLog::Entry> entries;
    entries.reserve(2);
    const size_t room = entries.capacity();
    std::vector<float> values(256);
    const auto sum = [&] { group.all_sum({0, 2}, values, SumPrecision::exact); };
    sum();
    group.exchange_log().open(tallies, entries);
    for (int i = 0; i < 9; ++i) sum();
    group.exchange_log().close();
    sum();
    EXPECT_THAT(tally_of(tallies, Kind::exact_sum, 11), testing::FieldsAre(9, 9 * 1024, 0, testing::Gt(0ns)));
    EXPECT_EQ(entries.size(), room);
  });
}

// Two stages of two ranks, whose logs say that each kind of exchange took an hour, or a nanosecond.
TEST(Rehearsal, TimeBeyondWhatAnExchangeNeedsWasWaiting) {
  on_each(join(4, local_transports().front()), [](Group& group) {
    const bool is_first = group.rank() < 2;
    const auto logged = [&](Clock::duration time) {
      ExchangeLog::Tallies tallies;
      tally_of(tallies, Kind::rounded_sum, 18) = {1, 200'000, 0, time};
      tally_of(tallies, Kind::gather, 3) = {2, 14, 0, time};
      tally_of(tallies, is_first ? Kind::send : Kind::receive, 10) = {2, 2000, uint32_t(group.rank() + 2) % 4, time};
      return tallies;
    };
    const Rehearsal rehearsal(group, is_first ? Range{0, 2} : Range{2, 4}, logged(1h));
    EXPECT_THAT(rehearsal.exchanging_seconds(logged(1h)), testing::AllOf(testing::Gt(3e-9), testing::Lt(1800)));
    EXPECT_DOUBLE_EQ(rehearsal.exchanging_seconds(logged(1ns)), 3e-9);
  });
}

TEST(CommonClock, FollowsADrift) {
  const Clock::time_point start(100s);
  const ClockOffset before{start, 50}, after{start + 10s, 50.002};
  EXPECT_NEAR(on_common_clock(start + 5s, before, after), 155.001, 1e-9);
  EXPECT_NEAR(on_common_clock(start - 5s, before, after), 145, 1e-9);
}

}  // namespace
}  // namespace yoke
