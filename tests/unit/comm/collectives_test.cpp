#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <thread>

#include "unit/comm/ranks.h"

namespace yoke {
namespace {

using testing::HasSubstr;

ON_BOTH_TRANSPORTS(CollectiveTest);

constexpr size_t kLargestDirect = 16384;  // Floats.

// Magnitudes vary widely, so that another order of addition gives other bits.
std::vector<float> input(size_t rank, size_t count) {
  std::minstd_rand random(static_cast<uint32_t>(count * 8 + rank + 1));
  std::vector<float> values(count);
  for (float& value : values) {
    value = std::uniform_real_distribution<float>(-1, 1)(random);
    value *= static_cast<float>(1 << random() % 12);
  }
  return values;
}

float keep_eight_bits(float value) {
  int exponent = 0;
  const float mantissa = std::frexp(value, &exponent);
  return std::ldexp(std::nearbyint(mantissa * 256), exponent - 8);
}

std::vector<float> expected_sum(Range team, size_t count, SumPrecision precision) {
  const bool rounds = precision == SumPrecision::bf16_when_large && count > kLargestDirect && team.size() > 1;
  std::vector<float> sums(count, -0.0F);
  for (size_t rank = team.begin; rank < team.end; ++rank) {
    const std::vector<float> values = input(rank, count);
    for (size_t i = 0; i < count; ++i) sums[i] += rounds ? keep_eight_bits(values[i]) : values[i];
  }
  if (rounds) std::ranges::transform(sums, sums.begin(), keep_eight_bits);
  return sums;
}

bool same_bits(std::span<const float> a, std::span<const float> b) {
  return std::ranges::equal(std::as_bytes(a), std::as_bytes(b));
}

void check_sum(Group& group, Range team, size_t count, SumPrecision precision) {
  std::vector<float> values = input(group.rank(), count);
  group.all_sum(team, values, precision);
  EXPECT_TRUE(same_bits(values, expected_sum(team, count, precision)))
      << count << " values, rank " << group.rank() << " in a team of " << team.size();
}

void check_gather(Group& group, Range team, const std::vector<size_t>& lengths) {
  std::vector<size_t> offsets(team.size() + 1);
  for (size_t i = 0; i < team.size(); ++i) offsets[i + 1] = offsets[i] + lengths[i];
  const std::vector<std::byte> whole = random_bytes(offsets.back(), team.begin);
  std::vector<std::byte> bytes(whole.size());
  const size_t self = group.rank() - team.begin;
  std::copy_n(whole.data() + offsets[self], lengths[self], bytes.data() + offsets[self]);
  group.all_gather(team, bytes, offsets);
  EXPECT_TRUE(bytes == whole) << "rank " << group.rank() << " in a team of " << team.size();
}

// Rank 0 stays out of any wait until the others' blocking sums have ended, so advance() alone must do both rounds.
TEST_P(CollectiveTest, ASumThatWasOnlyStartedMovesWhileItIsAdvanced) {
  const Groups groups = join(3, GetParam());
  for (const size_t count : {size_t{100}, size_t{3} << 20}) {
    for (const SumPrecision precision : {SumPrecision::exact, SumPrecision::bf16_when_large}) {
      std::atomic<int> ended = 0;
      on_each(groups, [&](Group& group) {
        if (group.rank() != 0) return check_sum(group, {0, 3}, count, precision), void(++ended);
        std::vector<float> values = input(0, count);
        group.start_all_sum({0, 3}, values, precision);
        for (const auto end = Clock::now() + Seconds(60); ended < 2 && Clock::now() < end; std::this_thread::yield()) {
          group.advance();
        }
        EXPECT_EQ(ended, 2);
        group.finish();
        EXPECT_TRUE(same_bits(values, expected_sum({0, 3}, count, precision)));
      });
    }
  }
}

TEST_P(CollectiveTest, ACollectiveFirstFinishesTheOneUnderWay) {
  constexpr size_t kCount = 50'000;
  on_each(join(3, GetParam()), [&](Group& group) {
    std::vector<float> values = input(group.rank(), kCount);
    group.start_all_sum({0, 3}, values, SumPrecision::bf16_when_large);
    check_gather(group, {0, 3}, {5, 0, 70'000});
    EXPECT_TRUE(same_bits(values, expected_sum({0, 3}, kCount, SumPrecision::bf16_when_large)));
  });
}

TEST_P(CollectiveTest, SumsMatchTheReferenceBitForBit) {
  for (size_t size = 1; size <= 5; ++size) {
    on_each(join(size, GetParam()), [&](Group& group) {
      for (const size_t count : {0, 1, 3, 1024, 1025, 16383, 16384, 16385, 16387, 100'003, 7}) {
        check_sum(group, {0, size}, count, SumPrecision::exact);
        check_sum(group, {0, size}, count, SumPrecision::bf16_when_large);
      }
    });
  }
}

TEST_P(CollectiveTest, SumsLargerThanTheTransportsBuffers) {
  on_each(join(2, GetParam()), [](Group& group) { check_sum(group, {0, 2}, 5'000'001, SumPrecision::exact); });
}

TEST_P(CollectiveTest, SpecialValuesSurviveWithTheSameBitsEverywhere) {
  const Groups groups = join(3, GetParam());
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  for (const size_t count : {size_t{3}, kLargestDirect + 1}) {
    std::vector<std::vector<float>> results(3, std::vector<float>(count));
    on_each(groups, [&](Group& group) {
      std::vector<float>& values = results[group.rank()];
      values[0] = std::bit_cast<float>(static_cast<uint32_t>(0x7FC00000 + (group.rank() << 16)));
      values[1] = group.rank() == 1 ? kInfinity : 1;
      values[2] = -0.0F;
      group.all_sum({0, 3}, values, SumPrecision::bf16_when_large);
    });
    EXPECT_TRUE(std::isnan(results[0][0]) && results[0][1] == kInfinity && std::signbit(results[0][2]));
    EXPECT_TRUE(same_bits(results[0], results[1]) && same_bits(results[0], results[2]));
  }
}

TEST_P(CollectiveTest, LargeSumsSendOnlyPieces) {
  on_each(join(4, GetParam()), [](Group& group) {
    const auto bytes_for = [&](size_t count, SumPrecision precision) {
      const uint64_t before = group.bytes_sent();
      std::vector<float> values(count);
      group.all_sum({0, 4}, values, precision);
      return group.bytes_sent() - before;
    };
    EXPECT_EQ(bytes_for(1000, SumPrecision::bf16_when_large), 3 * 4000);
    EXPECT_EQ(bytes_for(40'000, SumPrecision::exact), 2 * 3 * 40'000);
    EXPECT_EQ(bytes_for(40'000, SumPrecision::bf16_when_large), 2 * 3 * 20'000);
  });
}

TEST_P(CollectiveTest, GathersUnevenAndEmptyPieces) {
  for (size_t size = 1; size <= 5; ++size) {
    on_each(join(size, GetParam()), [&](Group& group) {
      check_gather(group, {0, size}, {0, 0, 0, 0, 0});
      check_gather(group, {0, size}, {5, 0, 1, 0, 70'001});
      check_gather(group, {0, size}, {0, 300'007, 65'536, 8, 8191});
    });
  }
}

TEST_P(CollectiveTest, TeamsRunSideBySide) {
  on_each(join(5, GetParam()), [](Group& group) {
    const size_t rank = group.rank();
    const Range team = rank < 2 ? Range{0, 2} : Range{2, 5};
    for (size_t round = 0; round < 10; ++round) {
      for (size_t i = 0; i < team.size(); ++i) check_sum(group, team, 100 + team.begin + i, SumPrecision::exact);
      check_sum(group, team, 20'000 + round, SumPrecision::bf16_when_large);
      check_gather(group, team, {round, 9, 1000});
      check_sum(group, {rank, rank + 1}, 20'000, SumPrecision::bf16_when_large);
      if (Range{1, 4}.contains(rank)) check_sum(group, {1, 4}, 33, SumPrecision::exact);
      check_sum(group, {0, 5}, 64, SumPrecision::exact);
    }
  });
}

TEST_P(CollectiveTest, SumsOfDifferentSizesFailEvenWhenTheirMessagesAreEquallyLong) {
  on_each(join(2, GetParam()), [](Group& group) {
    std::vector<float> values(group.rank() == 0 ? kLargestDirect : 2 * kLargestDirect);
    const std::string error = error_of([&] { group.all_sum({0, 2}, values, SumPrecision::exact); });
    EXPECT_THAT(error, HasSubstr("65536 bytes for an FP32 all-sum of 65536"));
    EXPECT_THAT(error, HasSubstr("65536 bytes for an FP32 all-sum of 131072"));
  });
}

TEST_P(CollectiveTest, GathersWithDifferentOffsetsFail) {
  on_each(join(2, GetParam()), [](Group& group) {
    std::vector<std::byte> bytes(100'000);
    const std::vector<size_t> offsets = {0, group.rank() == 0 ? size_t{70'000} : 10, bytes.size()};
    EXPECT_THAT(error_of([&] { group.all_gather({0, 2}, bytes, offsets); }), HasSubstr("for an all-gather of 100000"));
  });
}

TEST(CollectiveArguments, AreChecked) {
  Group group({.rank = 1, .size = 3});
  std::vector<std::byte> bytes(8);
  for (const Range team : {Range{0, 1}, Range{1, 4}, Range{1, 1}, Range{2, 0}}) {
    EXPECT_THAT(error_of<Error>([&] { group.all_sum(team, {}, SumPrecision::exact); }), HasSubstr("the team"));
  }
  for (const std::vector<size_t>& offsets : {std::vector<size_t>{}, {0, 8}, {0, 5, 4}, {0, 4, 9}}) {
    EXPECT_THAT(error_of<Error>([&] { group.all_gather({0, 2}, bytes, offsets); }), HasSubstr("offsets"));
  }
}

}  // namespace
}  // namespace yoke
