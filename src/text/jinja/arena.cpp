#include "text/jinja/arena.h"

#include <algorithm>

#include "base/range.h"

namespace yoke::jinja {
namespace {

constexpr size_t kBlockBytes = 64 << 10;
constexpr size_t kSmallestGrowing = 256;  // Below this many bytes, copying is cheaper than the bookkeeping.

}  // namespace

void Arena::refuse_steps() const { fail<LimitError>("rendering takes more than the limit of {} steps", budget_.steps); }

void Arena::check_string_size(size_t bytes) const {
  if (bytes > budget_.output_bytes) {
    fail<LimitError>("the text grows past the output limit of {} bytes", budget_.output_bytes);
  }
}

void* Arena::allocate_bytes(size_t count, size_t size) {
  if (allocated_ > budget_.memory_bytes || count > (budget_.memory_bytes - allocated_) / size) {
    fail<LimitError>("rendering needs more than the memory limit of {} bytes", budget_.memory_bytes);
  }
  const size_t bytes = round_up(count * size, kAlignment);
  allocated_ += bytes;
  if (bytes > kBlockBytes / 8) return blocks_.emplace_back(std::make_unique_for_overwrite<std::byte[]>(bytes)).get();
  if (bytes > free_.size()) {
    free_ = {blocks_.emplace_back(std::make_unique_for_overwrite<std::byte[]>(kBlockBytes)).get(), kBlockBytes};
  }
  return std::exchange(free_, free_.subspan(bytes)).data();
}

const void* Arena::concatenate_bytes(std::span<const std::byte> head, std::span<const std::byte> tail) {
  if (head.empty()) return tail.data();
  if (tail.empty()) return head.data();
  const size_t size = head.size() + tail.size();
  const bool grows = size >= kSmallestGrowing;
  const std::byte* begin = head.data();
  std::span<std::byte> room;
  if (const auto found = room_after_.find(begin + head.size());
      found != room_after_.end() && found->second.size() >= tail.size()) {
    room = found->second;
    room_after_.erase(found);
  } else {
    room = allocate<std::byte>(grows ? size + size / 2 : size);
    begin = room.data();
    std::copy(head.begin(), head.end(), room.begin());
    room = room.subspan(head.size());
  }
  std::copy(tail.begin(), tail.end(), room.begin());
  if (grows) room_after_.emplace(begin + size, room.subspan(tail.size()));
  return begin;
}

void check_value_nesting(size_t depth) {
  if (depth >= kMaxNesting) fail<LimitError>("a value nests deeper than the limit of {} levels", kMaxNesting);
}

}  // namespace yoke::jinja
