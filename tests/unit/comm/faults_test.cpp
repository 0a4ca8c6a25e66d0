#include <thread>

#include "comm/backoff.h"
#include "unit/comm/ranks.h"
#include "unit/joining_thread.h"

// UCX leaks 100 bytes when it cannot attach the memory of a rank that is gone.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" const char* __lsan_default_suppressions() { return "leak:uct_mm_remote_seg"; }

namespace yoke {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

ON_BOTH_TRANSPORTS(FaultTest);

constexpr size_t kBeyondAnyBuffer = 64'000'000;  // Bytes.

void idle(Group& /*group*/) {}

void sum_many_times(Group& group, size_t count) {
  std::vector<float> values(count);
  for (int i = 0; i < 10'000'000; ++i) group.all_sum({0, group.size()}, values, SumPrecision::exact);
}

TEST_P(FaultTest, APeerKilledDuringSumsIsNamedByAll) {
  for (const size_t count : {1000, 1'000'000}) {
    ForkedRank victim(3, GetParam(), kTestDeadline, [&](Group& group) { sum_many_times(group, count); });
    const JoiningThread killer([&] {
      std::this_thread::sleep_for(50ms);
      victim.kill();
    });
    on_each(victim.others(), [&](Group& group) {
      EXPECT_THAT(error_of([&] { sum_many_times(group, count); }), HasSubstr("lost rank 2"));
      EXPECT_THAT(error_of([&] { send(group, 1 - group.rank(), {}); }), HasSubstr("lost rank 2"));
    });
  }
}

TEST_P(FaultTest, AKilledPeerIsNamedDownAPipeline) {
  ForkedRank victim(4, GetParam(), kTestDeadline, idle);
  victim.wait_for_body();
  victim.kill();
  on_each(victim.others(), [](Group& group) {
    EXPECT_THAT(error_of([&] { receive(group, group.rank() + 1, 8); }), HasSubstr("lost rank 3"));
  });
}

TEST_P(FaultTest, AKilledPeerEndsAStalledWaitForAnotherRank) {
  ForkedRank victim(3, GetParam(), kTestDeadline, idle);
  victim.wait_for_body();
  victim.kill();
  EXPECT_THAT(error_of([&] { receive(*victim.others()[0], 1, 8); }), HasSubstr("lost rank 2"));
}

TEST_P(FaultTest, ASendToAKilledPeerFails) {
  ForkedRank victim(2, GetParam(), kTestDeadline, idle);
  victim.wait_for_body();
  victim.kill();
  const std::vector<std::byte> bytes(kBeyondAnyBuffer);
  EXPECT_THAT(error_of([&] { send(*victim.others()[0], 1, bytes); }), HasSubstr("lost rank 1"));
}

TEST_P(FaultTest, WhatAPeerSentBeforeItDiedArrives) {
  const auto message = random_bytes(200'000, 1);
  ForkedRank victim(2, GetParam(), kTestDeadline, [&](Group& group) { send(group, 0, message); });
  victim.wait_for_body();
  victim.kill();
  EXPECT_TRUE(receive(*victim.others()[0], 1, message.size()) == message);
}

TEST_P(FaultTest, AFrozenPeerMissesTheDeadline) {
  ForkedRank victim(3, GetParam(), Seconds(1), idle);
  victim.wait_for_body();
  victim.freeze();
  on_each(victim.others(), [](Group& group) {
    EXPECT_THAT(error_of([&] { sum_many_times(group, 100'000); }), HasSubstr("rank 2 did not answer"));
  });
}

TEST(Backoff, ASuspensionDoesNotCountAgainstTheDeadline) {
  Backoff backoff;
  std::this_thread::sleep_for(Seconds(0.5));
  backoff.pause(false);
  EXPECT_EQ(backoff.waited(), Seconds(0.1));
}

TEST_P(FaultTest, DestructionDoesNotWaitForOutstandingRequests) {
  std::vector<std::byte> outgoing(kBeyondAnyBuffer), incoming(kBeyondAnyBuffer);
  ForkedRank victim(2, GetParam(), kTestDeadline,
                    [&](Group& group) { group.start_send(0, Lane::activations, outgoing); });
  victim.wait_for_body();
  victim.freeze();
  for (int i = 0; i < 100; ++i) {
    victim.others()[0]->start_send(1, Lane::activations, outgoing);
    victim.others()[0]->start_receive(1, Lane::activations, incoming);
  }
  victim.others().clear();
}

TEST_P(FaultTest, CancelEndsTheCurrentWaitAndAllLaterOnes) {
  const Groups groups = join(2, GetParam());
  const Group::Request finished = groups[0]->start_send(1, Lane::samples, {});
  const JoiningThread canceller([&] {
    std::this_thread::sleep_for(20ms);
    groups[0]->cancel();
  });
  EXPECT_THAT(error_of([&] { receive(*groups[0], 1, 8); }), HasSubstr("cancelled"));
  EXPECT_THAT(error_of([&] { groups[0]->wait(finished); }), HasSubstr("cancelled"));
  EXPECT_THAT(error_of([&] { groups[0]->all_sum({0, 1}, {}, SumPrecision::exact); }), HasSubstr("cancelled"));
  EXPECT_THAT(error_of([&] { receive(*groups[1], 0, 8); }), HasSubstr("rank 0 was cancelled"));
}

TEST_P(FaultTest, ConnectingToARankThatNeverConnectsMissesTheDeadline) {
  Group group({0, 2, GetParam(), Seconds(0.05)});
  const Group absent({1, 2, GetParam()});
  EXPECT_THAT(error_of([&] { group.connect({group.address(), absent.address()}); }),
              HasSubstr("rank 1 did not answer"));
}

TEST_P(FaultTest, ConnectingToARankThatIsGoneFails) {
  Group group({0, 2, GetParam(), kTestDeadline});
  const std::string stale = Group({1, 2, GetParam()}).address();
  EXPECT_THAT(error_of([&] { group.connect({group.address(), stale}); }), HasSubstr("lost rank 1"));
}

}  // namespace
}  // namespace yoke
