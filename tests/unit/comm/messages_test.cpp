#include <thread>

#include "unit/comm/ranks.h"
#include "unit/joining_thread.h"

namespace yoke {
namespace {

using testing::HasSubstr;

ON_BOTH_TRANSPORTS(MessageTest);

TEST_P(MessageTest, HundredsOfOutstandingMessagesKeepTheirOrder) {
  constexpr size_t kCount = 600;
  const std::vector<size_t> lengths = {0, 1, 100, 100, 8192, 70'000, 3};
  on_each(join(3, GetParam()), [&](Group& group) {
    const size_t next = (group.rank() + 1) % 3, previous = (group.rank() + 2) % 3;
    std::vector<std::vector<std::byte>> outgoing(kCount), incoming(kCount);
    std::vector<Group::Request> requests;
    for (size_t i = 0; i < kCount; ++i) {
      outgoing[i] = random_bytes(lengths[i % lengths.size()], i * 3 + group.rank());
      incoming[i].resize(outgoing[i].size());
      requests.push_back(group.start_send(next, Lane::activations, outgoing[i]));
      requests.push_back(group.start_receive(previous, Lane::activations, incoming[i]));
    }
    for (; !requests.empty(); requests.pop_back()) group.wait(requests.back());
    for (size_t i = 0; i < kCount; ++i) {
      EXPECT_TRUE(incoming[i] == random_bytes(incoming[i].size(), i * 3 + previous)) << "message " << i;
    }
  });
}

TEST_P(MessageTest, LanesAndCollectivesDoNotWaitForEachOther) {
  const auto large = random_bytes(3'000'000, 1), small = random_bytes(4, 2);
  on_each(join(2, GetParam()), [&](Group& group) {
    float value = 1;
    if (group.rank() == 0) {
      send(group, 1, large, Lane::activations);
      send(group, 1, small, Lane::samples);
      group.all_sum({0, 2}, {&value, 1}, SumPrecision::exact);
    } else {
      group.all_sum({0, 2}, {&value, 1}, SumPrecision::exact);
      EXPECT_TRUE(receive(group, 0, small.size(), Lane::samples) == small);
      EXPECT_TRUE(receive(group, 0, large.size(), Lane::activations) == large);
    }
    EXPECT_EQ(value, 2);
  });
}

TEST_P(MessageTest, ACollectiveMovesEarlierRequestsAlong) {
  const auto large = random_bytes(24'000'000, 1);
  // Rank 1 joins the sum only after rank 2 has all of rank 0's message.
  on_each(join(3, GetParam()), [&](Group& group) {
    float value = 1;
    if (group.rank() == 0) {
      const Group::Request request = group.start_send(2, Lane::activations, large);
      group.all_sum({0, 2}, {&value, 1}, SumPrecision::exact);
      group.wait(request);
    } else if (group.rank() == 1) {
      receive(group, 2, 0);
      group.all_sum({0, 2}, {&value, 1}, SumPrecision::exact);
    } else {
      EXPECT_TRUE(receive(group, 0, large.size()) == large);
      send(group, 1, {});
    }
  });
}

TEST_P(MessageTest, EarlyMessagesStayWholeWhileManyOthersComeAndGo) {
  constexpr size_t kRounds = 150, kLength = 100'000;
  const Groups groups = join(2, GetParam());
  for (size_t round = 0; round < kRounds; ++round) {
    send(*groups[0], 1, random_bytes(kLength, round), Lane::activations);
    send(*groups[0], 1, {}, Lane::samples);
    receive(*groups[1], 0, 0, Lane::samples);
    // Ever more of them are waiting.
    if (round % 3 != 2) continue;
    for (const size_t index : {round / 3 * 2, round / 3 * 2 + 1}) {
      ASSERT_TRUE(receive(*groups[1], 0, kLength) == random_bytes(kLength, index)) << "message " << index;
    }
  }
}

// Sends until the transport's buffers are full. Cancelling then closes the sender before anything is read.
TEST_P(MessageTest, SendsThatWereWaitedForSurviveClosingWithFullBuffers) {
  for (const size_t length : {90, 7000, 100'000}) {
    const auto message = random_bytes(length, 1);
    const Groups groups = join(2, GetParam());
    const JoiningThread canceller([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      groups[0]->cancel();
    });
    size_t sent = 0;
    const auto fill = [&] {
      for (; sent * length < 1'000'000'000; ++sent) send(*groups[0], 1, message);
    };
    EXPECT_THAT(error_of(fill), HasSubstr("cancelled"));
    for (size_t i = 0; i < sent; ++i) ASSERT_TRUE(receive(*groups[1], 0, length) == message) << i << " of " << sent;
  }
}

TEST_P(MessageTest, SendsOutliveTheirGroup) {
  Groups groups = join(3, GetParam());
  const auto message = random_bytes(200'000, 1);
  send(*groups[1], 0, random_bytes(10, 2));  // Never received.
  send(*groups[0], 1, message);
  send(*groups[0], 1, {}, Lane::samples);
  groups[0].reset();
  on_each(groups, [](Group& group) {
    float value = 1;
    group.all_sum({1, 3}, {&value, 1}, SumPrecision::exact);
  });
  receive(*groups[1], 0, 0, Lane::samples);
  EXPECT_TRUE(receive(*groups[1], 0, message.size()) == message);
  EXPECT_THAT(error_of([&] { receive(*groups[1], 0, 1); }), HasSubstr("rank 0 left"));
}

TEST_P(MessageTest, DifferentSizesAreAnError) {
  const std::vector<std::pair<size_t, size_t>> cases = {{8, 4}, {4, 8}, {0, 1}, {1, 0}, {200'000, 70'000}};
  for (const auto& [sent, expected] : cases) {
    for (const bool arrives_early : {false, true}) {
      const Groups groups = join(2, GetParam());
      send(*groups[0], 1, random_bytes(sent, 1));
      if (arrives_early) {
        send(*groups[0], 1, {}, Lane::samples);
        receive(*groups[1], 0, 0, Lane::samples);
      }
      EXPECT_THAT(error_of([&, count = expected] { receive(*groups[1], 0, count); }),
                  HasSubstr(fmt::format("rank 0 sent {} bytes where rank 1 expected {} bytes", sent, expected)));
    }
  }
}

TEST(MessageArguments, AreChecked) {
  Group unconnected({.rank = 0, .size = 2});
  EXPECT_THAT(error_of<Error>([&] { send(unconnected, 1, {}); }), HasSubstr("not connected"));

  const Groups groups = join(2, Transport::automatic);
  Group& group = *groups[0];
  EXPECT_THAT(error_of<Error>([&] { send(group, 0, {}); }), HasSubstr("expected another rank"));
  EXPECT_THAT(error_of<Error>([&] { receive(group, 2, 0); }), HasSubstr("expected another rank"));
  EXPECT_THAT(error_of<Error>([&] { group.wait({1000}); }), HasSubstr("not outstanding"));
  const Group::Request request = group.start_send(1, Lane::samples, {});
  group.wait(request);
  EXPECT_THAT(error_of<Error>([&] { group.wait(request); }), HasSubstr("not outstanding"));
}

}  // namespace
}  // namespace yoke
