#pragma once

#include <mlx/ops.h>

#include <utility>
#include <vector>

#include "base/error.h"
#include "base/range.h"

namespace yoke::mlx {

namespace mx = ::mlx::core;

// MLX counts the elements of an axis in an int.
inline int extent(size_t count) {
  if (!std::in_range<int>(count)) fail("an axis of {} elements is too long for MLX", count);
  return static_cast<int>(count);
}

template <class... Counts>
mx::Shape shape(Counts... counts) {
  return mx::Shape{extent(counts)...};
}

template <class T>
mx::array array_of(const std::vector<T>& values) {
  return mx::array(values.begin(), shape(values.size()));
}

// For the host to fill.
inline mx::array allocate(mx::Shape shape, mx::Dtype type) {
  size_t bytes = type.size();
  for (const int size : shape) bytes *= size;
  return mx::array(mx::allocator::malloc(bytes), std::move(shape), type);
}

// A view of part of one axis.
inline mx::array part_of(const mx::array& whole, int axis, Range part) {
  mx::Shape start(whole.ndim(), 0), stop = whole.shape();
  start[axis] = extent(part.begin);
  stop[axis] = extent(part.end);
  return mx::slice(whole, std::move(start), std::move(stop));
}

}  // namespace yoke::mlx
