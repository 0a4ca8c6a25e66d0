#include "comm/summation.h"

#include <algorithm>
#include <array>
#include <type_traits>

#include "base/floats.h"

// Baseline x86-64 is slow at narrowing to 16 bits, so the loader picks a wider build where the processor has one.
// It does so before ThreadSanitizer has started, which its checks would not survive.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_THREAD__)
#define WIDE_VECTORS __attribute__((target_clones("arch=x86-64-v4", "avx2", "default")))
#else
#define WIDE_VECTORS
#endif

namespace yoke {
namespace {

float widen(float value) { return value; }
float widen(uint16_t value) { return float_from_bf16(value); }

template <class Value>
[[gnu::always_inline]] inline void sum_in_blocks(const Value* rows, size_t count, size_t own_row,
                                                 std::span<Value> own) {
  constexpr size_t kBlock = 1024;  // Small enough to stay in the first-level cache.
  std::array<float, kBlock> sums;
  for (size_t begin = 0; begin < own.size(); begin += kBlock) {
    const size_t length = std::min(kBlock, own.size() - begin);
    const auto block_of = [&](size_t row) { return (row == own_row ? own.data() : rows + row * own.size()) + begin; };
    const Value* first = block_of(0);
    for (size_t i = 0; i < length; ++i) sums[i] = widen(first[i]);
    for (size_t row = 1; row < count; ++row) {
      const Value* next = block_of(row);
      for (size_t i = 0; i < length; ++i) sums[i] += widen(next[i]);
    }
    for (size_t i = 0; i < length; ++i) {
      if constexpr (std::is_same_v<Value, float>) {
        own[begin + i] = sums[i];
      } else {
        own[begin + i] = bf16_from_float(sums[i]);
      }
    }
  }
}

WIDE_VECTORS void sum_fp32(const float* rows, size_t count, size_t own_row, std::span<float> own) {
  if (count == 2) {  // Two terms give the same sum in either order, so one pass does.
    const float* other = rows + (1 - own_row) * own.size();
    for (size_t i = 0; i < own.size(); ++i) own[i] += other[i];
    return;
  }
  sum_in_blocks(rows, count, own_row, own);
}

WIDE_VECTORS void sum_bf16(const uint16_t* rows, size_t count, size_t own_row, std::span<uint16_t> own) {
  sum_in_blocks(rows, count, own_row, own);
}

WIDE_VECTORS void round_all(std::span<const float> values, uint16_t* rounded) {
  for (size_t i = 0; i < values.size(); ++i) rounded[i] = bf16_from_float(values[i]);
}

WIDE_VECTORS void widen_all(const uint16_t* rounded, std::span<float> values) {
  for (size_t i = 0; i < values.size(); ++i) values[i] = widen(rounded[i]);
}

}  // namespace

// Clang cannot clone a function that was declared without the attribute, hence this layer.
void sum_rows(const float* rows, size_t count, size_t own_row, std::span<float> own) {
  sum_fp32(rows, count, own_row, own);
}
void sum_rows(const uint16_t* rows, size_t count, size_t own_row, std::span<uint16_t> own) {
  sum_bf16(rows, count, own_row, own);
}
void round_to_bf16(std::span<const float> values, uint16_t* rounded) { round_all(values, rounded); }
void widen_from_bf16(const uint16_t* rounded, std::span<float> values) { widen_all(rounded, values); }

}  // namespace yoke
