#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <thread>
#include <vector>

#include "backends/cpu/mapping.h"

namespace yoke::cpu {

// Threads that run one function together, meeting at barriers. Waiting threads spin, then yield, then sleep.
// The thread that makes the pool is its thread 0, and the only one that may call run().
class ThreadPool {
 public:
  using Work = std::function<void(size_t thread)>;

  // `cores` is empty, or has a core for each thread to be pinned to.
  ThreadPool(size_t threads, const std::vector<int>& cores);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() { stop(); }

  size_t size() const { return size_; }

  // Returns when every thread has. If one throws, the others are thrown out of their barriers and run() rethrows.
  void run(const Work& work);

  // For use inside run().
  void barrier(size_t thread);
  // 0, 1, 2... over all threads, starting again after each barrier.
  size_t claim() { return next_claim_.fetch_add(1, std::memory_order_relaxed); }
  // The first of `count` numbers, from a counter of `owner`'s: threads that keep to their own counters do not slow each
  // other.
  size_t claim_from(size_t owner, size_t count = 1) {
    return own_claims_[owner].next[barriers_passed_.load(std::memory_order_relaxed) % 2].fetch_add(
        count, std::memory_order_relaxed);
  }

 private:
  // One counter is in use while its owner clears the other, at a barrier, for the phase after it.
  struct alignas(kCacheLine) OwnClaims {
    std::array<std::atomic<size_t>, 2> next{};
  };

  void serve(size_t thread);
  void perform(size_t thread);
  void stop();

  size_t size_;
  std::vector<OwnClaims> own_claims_;
  const Work* work_ = nullptr;  // Null tells the threads to end.
  std::exception_ptr failure_;
  std::atomic<bool> failed_ = false;
  alignas(kCacheLine) std::atomic<uint32_t> runs_started_ = 0;
  std::atomic<uint32_t> runs_finished_ = 0, threads_finished_ = 0;
  alignas(kCacheLine) std::atomic<uint32_t> barriers_passed_ = 0;
  std::atomic<uint32_t> arrivals_ = 0;
  alignas(kCacheLine) std::atomic<size_t> next_claim_ = 0;
  alignas(kCacheLine) std::vector<std::thread> threads_;
};

}  // namespace yoke::cpu
