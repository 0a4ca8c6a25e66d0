#include "backends/cpu/mapping.h"

#include <sys/mman.h>

#include <cstdint>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/file.h"
#include "base/platform.h"
#include "base/range.h"

namespace yoke::cpu {

Mapping::Mapping(size_t bytes) {
  constexpr size_t kHugePage = 2 << 20;
  const size_t padded = bytes + kHugePage;
  void* memory = mmap(nullptr, padded, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) fail("cannot reserve {} of memory: {}", format_byte_size(bytes), system_error_text());
  whole_ = {memory, Unmap{padded}};
  const auto address = reinterpret_cast<uintptr_t>(memory);
  data_ = static_cast<std::byte*>(memory) + (round_up(address, kHugePage) - address);
  prefer_huge_pages(data_, bytes);
}

void Mapping::Unmap::operator()(void* memory) const { munmap(memory, bytes); }

}  // namespace yoke::cpu
