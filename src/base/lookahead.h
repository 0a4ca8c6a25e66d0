// A thread that waits for others leaves the memory bus idle, so it can fetch into its cache what it will read next.
// This is only a hint: it changes no result, and an address that has gone does no harm.
#pragma once

#include <cstddef>

namespace yoke {

// Equally long streams of bytes, which will be read side by side.
struct Lookahead {
  const std::byte* first = nullptr;
  size_t streams = 0, stride = 0, bytes = 0;
};

// For the calling thread, in place of what it was fetching.
void look_ahead_to(const Lookahead& next);
// Takes a fraction of a microsecond. False once nothing is left.
bool fetch_ahead();

}  // namespace yoke
