// The arithmetic of an all-sum. uint16_t holds BF16.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace yoke {

// Adds rows in order, in FP32. `rows` is [count, own.size()], and `own` stands in for row `own_row` and gets the sum.
void sum_rows(const float* rows, size_t count, size_t own_row, std::span<float> own);
void sum_rows(const uint16_t* rows, size_t count, size_t own_row, std::span<uint16_t> own);

void round_to_bf16(std::span<const float> values, uint16_t* rounded);
void widen_from_bf16(const uint16_t* rounded, std::span<float> values);

}  // namespace yoke
