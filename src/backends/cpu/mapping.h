#pragma once

#include <cstddef>
#include <memory>

namespace yoke::cpu {

// Zeroed memory, aligned to a huge page, that costs nothing until it is touched.
class Mapping {
 public:
  Mapping() = default;
  explicit Mapping(size_t bytes);

  std::byte* data() const { return data_; }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(void* memory) const;
  };
  std::unique_ptr<void, Unmap> whole_;
  std::byte* data_ = nullptr;
};

inline constexpr size_t kCacheLine = 64;

}  // namespace yoke::cpu
