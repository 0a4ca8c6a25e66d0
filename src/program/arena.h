// Sharing one piece of memory among buffers that are not needed at the same time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace yoke {

// A buffer, and the stretch of a schedule in which it is needed. One that is never used gets no memory.
struct Tenancy {
  size_t bytes = 0;
  size_t first_use = SIZE_MAX, last_use = 0;
  size_t offset = 0;

  // Times only go forwards.
  void use_at(size_t time) { first_use = std::min(first_use, time), last_use = time; }
};

// Sets the offsets, and returns the bytes needed for them all.
size_t assign_offsets(std::vector<Tenancy*> tenancies);

}  // namespace yoke
