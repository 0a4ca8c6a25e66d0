#include "backends/cpu/thread_pool.h"

#include <gmock/gmock.h>

#include <chrono>

#include "base/error.h"

namespace yoke::cpu {
namespace {

using testing::Each;

// In each round every thread writes its slot, and then reads all of them.
void expect_working_barriers(ThreadPool& pool, size_t rounds) {
  std::vector<size_t> slots(pool.size()), stale_reads(pool.size());
  pool.run([&](size_t thread) {
    for (size_t round = 1; round <= rounds; ++round) {
      slots[thread] = round;
      pool.barrier(thread);
      for (const size_t slot : slots) stale_reads[thread] += slot != round ? 1 : 0;
      pool.barrier(thread);
    }
  });
  EXPECT_THAT(slots, Each(rounds));
  EXPECT_THAT(stale_reads, Each(0));
}

TEST(ThreadPool, BarriersHoldWithMoreThreadsThanCores) {
  for (const size_t threads : {1U, 2U, 3U, std::min(4 * std::thread::hardware_concurrency() + 1, 65U)}) {
    ThreadPool pool(threads, {});
    expect_working_barriers(pool, 200);
  }
}

TEST(ThreadPool, TheCallerIsThreadZero) {
  ThreadPool pool(3, {});
  std::vector<std::thread::id> ids(3);
  pool.run([&](size_t thread) { ids[thread] = std::this_thread::get_id(); });
  EXPECT_EQ(ids[0], std::this_thread::get_id());
  EXPECT_TRUE(ids[0] != ids[1] && ids[1] != ids[2] && ids[0] != ids[2]);
}

TEST(ThreadPool, EachPieceIsClaimedOnceBetweenBarriersAndRuns) {
  ThreadPool pool(3, {});
  std::vector<int> claims(1000);
  for (int run = 0; run < 2; ++run) {
    pool.run([&](size_t thread) {
      for (int phase = 0; phase < 5; ++phase) {
        if (phase != 0) pool.barrier(thread);
        for (size_t piece = pool.claim(); piece < claims.size(); piece = pool.claim()) ++claims[piece];
      }
    });
  }
  EXPECT_THAT(claims, Each(10));
}

TEST(ThreadPool, SleepingThreadsWake) {
  constexpr std::chrono::milliseconds kLongEnoughToSleep{20};
  ThreadPool pool(3, {});
  for (size_t late = 0; late < 3; ++late) {
    std::this_thread::sleep_for(kLongEnoughToSleep);
    std::atomic<int> finished = 0;
    pool.run([&](size_t thread) {
      if (thread == late) std::this_thread::sleep_for(kLongEnoughToSleep);
      pool.barrier(thread);
      if (thread == late) std::this_thread::sleep_for(kLongEnoughToSleep);
      ++finished;
    });
    EXPECT_EQ(finished, 3);
  }
}

TEST(ThreadPool, AnExceptionStopsTheOthersAndLeavesThePoolUsable) {
  ThreadPool pool(4, {});
  for (size_t trial = 0; trial < 120; ++trial) {
    const size_t thrower = trial % 5, fatal_phase = trial % 3;  // Thrower 4 stands for all of them.
    std::atomic<size_t> overruns = 0;
    const ThreadPool::Work work = [&](size_t thread) {
      for (size_t phase = 0; phase < 4; ++phase) {
        if (phase == fatal_phase && (thread == thrower || thrower == 4)) fail("trial {}", trial);
        if (phase > fatal_phase) ++overruns;
        pool.barrier(thread);
      }
    };
    EXPECT_THAT([&] { pool.run(work); }, testing::ThrowsMessage<Error>(fmt::format("trial {}", trial)));
    EXPECT_EQ(overruns, 0);
    expect_working_barriers(pool, 2);
  }
}

TEST(ThreadPool, EachThreadsOwnClaimsStartAgainInEveryPhase) {
  constexpr size_t kThreads = 3, kPhases = 5, kClaims = 40;
  ThreadPool pool(kThreads, {});
  for (int run = 0; run < 4; ++run) {
    std::vector<std::atomic<int>> taken(kPhases * kThreads * kClaims);
    pool.run([&](size_t thread) {
      for (size_t phase = 0; phase < kPhases; ++phase) {
        if (phase != 0) pool.barrier(thread);
        for (size_t owner = 0; owner < kThreads; ++owner) {
          for (size_t claim = 0; (claim = pool.claim_from(owner)) < kClaims;)
            ++taken[(phase * kThreads + owner) * kClaims + claim];
        }
      }
    });
    for (const std::atomic<int>& count : taken) ASSERT_EQ(count, 1);
  }
}

}  // namespace
}  // namespace yoke::cpu
