#include "backends/cpu/thread_pool.h"

#include <hwy/cache_control.h>

#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "base/lookahead.h"
#include "base/platform.h"

namespace yoke::cpu {
namespace {

struct Abandoned {};  // Unwinds a thread whose partner has failed.

void relax() {
#ifdef __aarch64__
  asm volatile("isb");  // Takes about as long as x86's PAUSE. Arm's YIELD takes no time.
#else
  hwy::Pause();
#endif
}

void wait_for_change(const std::atomic<uint32_t>& counter, uint32_t old) {
  constexpr int kSpins = 500;  // Some 10 us.
  constexpr auto kYieldTime = std::chrono::milliseconds(2);
  for (int spin = 0; spin < kSpins; ++spin) {
    if (counter.load() != old) return;
    if (!fetch_ahead()) relax();
  }
  for (const auto end = Clock::now() + kYieldTime; Clock::now() < end; std::this_thread::yield()) {
    if (counter.load() != old) return;
  }
  counter.wait(old);
}

void advance(std::atomic<uint32_t>& counter) {
  ++counter;
  counter.notify_all();
}

}  // namespace

ThreadPool::ThreadPool(size_t threads, const std::vector<int>& cores) : size_(threads), own_claims_(threads) {
  try {
    for (size_t thread = 1; thread < threads; ++thread) {
      threads_.emplace_back([this, thread, core = cores.empty() ? -1 : cores.at(thread)] {
        if (core >= 0) pin_current_thread(core);
        serve(thread);
      });
    }
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start {} threads: {}", threads, error.what());
  }
  if (!cores.empty()) pin_current_thread(cores[0]);
}

void ThreadPool::stop() {
  work_ = nullptr;
  advance(runs_started_);
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::serve(size_t thread) {
  for (uint32_t runs = 0;; ++runs) {
    wait_for_change(runs_started_, runs);
    if (work_ == nullptr) return;
    perform(thread);
  }
}

void ThreadPool::perform(size_t thread) {
  try {
    (*work_)(thread);
  } catch (...) {
    if (!failed_.exchange(true)) failure_ = std::current_exception();
    advance(barriers_passed_);
  }
  if (++threads_finished_ == size_) advance(runs_finished_);
}

void ThreadPool::run(const Work& work) {
  work_ = &work;
  failed_ = false;
  threads_finished_ = arrivals_ = 0;
  next_claim_ = 0;
  for (OwnClaims& claims : own_claims_) claims.next[barriers_passed_ % 2] = 0;
  const uint32_t finished = runs_finished_;
  advance(runs_started_);
  perform(0);
  wait_for_change(runs_finished_, finished);
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::barrier(size_t thread) {
  const uint32_t passed = barriers_passed_;  // Read first: a failure is flagged before it advances the count.
  if (failed_) throw Abandoned();
  own_claims_[thread].next[(passed + 1) % 2].store(0, std::memory_order_relaxed);
  if (++arrivals_ == size_) {
    arrivals_.store(0, std::memory_order_relaxed);
    if (next_claim_.load(std::memory_order_relaxed) != 0) next_claim_.store(0, std::memory_order_relaxed);
    advance(barriers_passed_);
  } else {
    wait_for_change(barriers_passed_, passed);
    if (failed_) throw Abandoned();
  }
}

}  // namespace yoke::cpu
