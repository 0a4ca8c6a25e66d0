#pragma once

#include <cstddef>
#include <functional>

namespace yoke {

// Runs job(0) to job(count - 1) on the machine's cores, starting them in order. After a job throws, no more are started
// and its exception is passed on.
void run_in_parallel(size_t count, const std::function<void(size_t)>& job);

}  // namespace yoke
