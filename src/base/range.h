#pragma once

#include <cstddef>

namespace yoke {

// The half-open interval [begin, end).
struct Range {
  size_t begin = 0, end = 0;

  size_t size() const { return end - begin; }
  bool empty() const { return begin == end; }
  bool contains(size_t index) const { return index >= begin && index < end; }
  Range scaled(size_t unit) const { return {begin * unit, end * unit}; }
  Range shifted(size_t offset) const { return {begin + offset, end + offset}; }
  bool operator==(const Range&) const = default;
};

constexpr size_t divide_up(size_t value, size_t unit) { return (value + unit - 1) / unit; }
constexpr size_t round_up(size_t value, size_t unit) { return divide_up(value, unit) * unit; }

// Piece `index` of [0, count) cut into `pieces` nearly equal ranges.
constexpr Range even_piece(size_t count, size_t index, size_t pieces) {
  return {count * index / pieces, count * (index + 1) / pieces};
}

}  // namespace yoke
