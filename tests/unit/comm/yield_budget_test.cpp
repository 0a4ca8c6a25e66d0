#include "comm/yield_budget.h"

#include <gmock/gmock.h>

namespace yoke {
namespace {

// A thread on a clock of its own.
struct Waiter {
  YieldBudget budget;
  Clock::time_point now = Clock::time_point() + std::chrono::hours(1);

  bool try_to_yield(std::chrono::microseconds lost) {
    if (!budget.allows(now)) return false;
    budget.charge(now, now + lost);
    now += lost;
    return true;
  }
};

constexpr std::chrono::microseconds kSlice{3000};

TEST(YieldBudget, RanksThatShareACorePassItFreely) {
  Waiter waiter;
  for (int turn = 0; turn < 10'000; ++turn) ASSERT_TRUE(waiter.try_to_yield(std::chrono::microseconds(300)));
}

TEST(YieldBudget, RareInterruptionsAndSuspensionsChangeNothing) {
  Waiter waiter;
  for (int round = 0; round < 100; ++round, waiter.now += std::chrono::milliseconds(100)) {
    ASSERT_TRUE(waiter.try_to_yield(kSlice));
    ASSERT_TRUE(waiter.try_to_yield(std::chrono::seconds(10)));
    ASSERT_TRUE(waiter.budget.allows(waiter.now));
  }
}

TEST(YieldBudget, ABusyProgramGetsASmallShareThroughYieldsAndIsSoonForgotten) {
  Waiter waiter;
  const Seconds whole{10};
  Seconds lost{0};
  for (const auto end = waiter.now + whole; waiter.now < end; waiter.now += std::chrono::microseconds(100)) {
    if (waiter.try_to_yield(kSlice)) lost += kSlice;
  }
  EXPECT_THAT(lost / whole, testing::AllOf(testing::Gt(0.1), testing::Lt(0.2)));
  EXPECT_TRUE(waiter.budget.allows(waiter.now + std::chrono::milliseconds(30)));
}

}  // namespace
}  // namespace yoke
