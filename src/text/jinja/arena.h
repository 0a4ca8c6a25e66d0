#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <span>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <vector>

#include "text/jinja/budget.h"

namespace yoke::jinja {

// Owns every value of one rendering and keeps its budget. Nothing is freed before the end, so values are plain views
// that share their bytes, and neither a cycle nor a long chain of them needs care.
class Arena {
 public:
  explicit Arena(const Budget& budget = {}) : budget_(budget) {}

  void step(size_t steps = 1) { scan(steps * kBytesPerStep); }
  void scan(size_t bytes) {
    work_ += bytes;
    if (work_ / kBytesPerStep > budget_.steps) refuse_steps();
  }
  void check_string_size(size_t bytes) const;

  // Uninitialised.
  template <class T>
  std::span<T> allocate(size_t count) {
    static_assert(std::is_trivially_destructible_v<T> && alignof(T) <= kAlignment);
    return {static_cast<T*>(allocate_bytes(count, sizeof(T))), count};
  }

  template <class T, class... Args>
  T& make(Args&&... args) {
    return *new (allocate<T>(1).data()) T(std::forward<Args>(args)...);
  }

  // Templates accumulate with `x = x + y`. A long result gets room to grow into, which makes such a loop linear.
  template <class T>
  std::span<const T> concatenate(std::span<const T> head, std::span<const T> tail) {
    return {static_cast<const T*>(concatenate_bytes(std::as_bytes(head), std::as_bytes(tail))),
            head.size() + tail.size()};
  }

 private:
  static constexpr size_t kBytesPerStep = 32, kAlignment = 8;

  [[noreturn]] void refuse_steps() const;
  void* allocate_bytes(size_t count, size_t size);
  const void* concatenate_bytes(std::span<const std::byte> head, std::span<const std::byte> tail);

  Budget budget_;
  uint64_t work_ = 0;
  size_t allocated_ = 0;
  std::vector<std::unique_ptr<std::byte[]>> blocks_;
  std::span<std::byte> free_;
  std::unordered_map<const std::byte*, std::span<std::byte>> room_after_;  // By the end of the bytes in use.
};

// Throws unless a walk over a value may go one level below `depth`.
void check_value_nesting(size_t depth);

}  // namespace yoke::jinja
