#pragma once

#include "backends/cuda/kernels/device.cuh"
#include "backends/cuda/kernels/recurrence.h"

namespace yoke::cuda {

inline constexpr float kLengthEpsilon = 1e-6F;

// What one token does to one head's state.
struct Gates {
  float decay, strength;
};

__device__ inline Gates gates_of(float a, float b, float log_rate, float a_bias) {
  const float x = a + a_bias, softplus = x > 20 ? x : log1pf(expf(x));
  return {expf(-expf(log_rate) * softplus), 1 / (1 + expf(-b))};
}

__device__ inline int key_head_of(const DeltaRule& rule, int head) {
  return (head + rule.head_offset) / rule.heads_per_key;
}

__device__ inline const float* queries_of(const DeltaRule& rule, int row, int key_head) {
  return static_cast<const float*>(rule.qkv.data) + index_of(rule.qkv, row, key_head * rule.key_dim);
}
__device__ inline const float* keys_of(const DeltaRule& rule, int row, int key_head) {
  return queries_of(rule, row, rule.key_heads + key_head);
}
__device__ inline const float* values_of(const DeltaRule& rule, int row, int head) {
  return queries_of(rule, row, 2 * rule.key_heads) + head * rule.value_dim;
}

__device__ inline float* state_of(const DeltaRule& rule, int sequence, int head, int column) {
  return rule.state.data + sequence * rule.state.pitch +
         (static_cast<size_t>(head) * rule.value_dim + column) * rule.key_dim;
}

}  // namespace yoke::cuda
