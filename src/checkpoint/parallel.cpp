#include "checkpoint/parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "base/platform.h"

namespace yoke {

void run_in_parallel(size_t count, const std::function<void(size_t)>& job) {
  constexpr size_t kMostThreads = 32;  // More would only wait for the disk.
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> workers(std::min({available_processors().useful_threads, kMostThreads, count}));
  for (auto& worker : workers) {
    worker = std::async(std::launch::async, [&] {
      try {
        for (size_t i = next++; i < count; i = next++) job(i);
      } catch (...) {
        next = count;
        throw;
      }
    });
  }
  for (auto& worker : workers) worker.get();
}

}  // namespace yoke
