#include "backends/cuda/kernels/recurrence.cuh"

namespace yoke::cuda {
namespace {

constexpr int kThreads = 128, kWarps = kThreads / kLanes;

__device__ inline void log_guess(const GuessLog& log, const SequenceRows& sequence, int token, int column,
                                 float value) {
  const int guess = token - (sequence.tokens - sequence.guesses);
  if (guess < 0 || log.view.data == nullptr) return;
  static_cast<float*>(log.view.data)[index_of(log.view, sequence.sequence * log.rows + guess, column)] = value;
}

// The grid is (runs of kRun tokens, runs of channels, sequences). kLength is the longest convolution that it serves;
// a shorter one gets leading zeros. Only a sequence's first run reads its state, so it also writes it.
template <int kLength, int kRun>
__global__ void convolve_runs(const __grid_constant__ Convolution c, const SequenceRows* sequences) {
  static_assert(kRun >= kLength - 1);
  let_next_kernel_begin();
  const SequenceRows sequence = sequences[blockIdx.z];
  const int channel = blockIdx.y * kThreads + threadIdx.x, first = blockIdx.x * kRun, missing = kLength - c.length;
  if (channel >= c.width || first >= sequence.tokens) return wait_for_previous_kernel();
  float* state = c.state.data + sequence.sequence * c.state.pitch + channel;
  const auto input = [&](int token) { return load(c.in, index_of(c.in, sequence.first_row + token, channel)); };

  float taps[kLength], inputs[kLength - 1 + kRun] = {};
#pragma unroll(kLength <= 4 ? kLength : 1)
  for (int j = 0; j < kLength; ++j) {
    taps[j] = j < missing ? 0 : c.taps[channel * c.length + j - missing];
    if (j >= missing && j < kLength - 1 && first == 0 && sequence.position != 0)
      inputs[j] = state[(j - missing) * c.width];
  }
  wait_for_previous_kernel();
#pragma unroll(kLength <= 4 ? kLength + kRun : 1)
  for (int i = 0; i < kLength - 1 + kRun; ++i) {
    const int token = first + i - (kLength - 1);
    if (i >= missing && token >= 0 && token < sequence.tokens) inputs[i] = input(token);
  }
#pragma unroll(kLength <= 4 ? kRun : 1)
  for (int i = 0; i < kRun; ++i) {
    float sum = 0;
#pragma unroll(kLength <= 4 ? kLength : 1)
    for (int j = 0; j < kLength; ++j) sum += taps[j] * inputs[i + j];
    if (first + i >= sequence.tokens || c.out.data == nullptr) continue;
    store(c.out, index_of(c.out, sequence.first_row + first + i, channel), silu(sum));
    log_guess(c.log, sequence, first + i, channel, inputs[kLength - 1 + i]);
  }
  if (first != 0) return;
  const int certain = sequence.tokens - sequence.guesses;
#pragma unroll(kLength <= 4 ? kLength + kRun : 1)
  for (int i = 0; i < kLength - 1 + kRun; ++i) {
    const int place = i - missing - certain;
    if (place >= 0 && place < c.length - 1) state[place * c.width] = inputs[i];
  }
  for (int place = max(kRun + c.length - 1 - certain, 0); place < c.length - 1; ++place) {
    state[place * c.width] = input(certain - (c.length - 1) + place);
  }
}

// A warp keeps kColumns value columns of one head's state in registers, a lane kEach entries of each. The grid is
// (runs of columns, heads, sequences).
template <int kEach, int kColumns>
__global__ void recur_by_token(const __grid_constant__ DeltaRule rule, const SequenceRows* sequences) {
  let_next_kernel_begin();
  const SequenceRows sequence = sequences[blockIdx.z];
  const int lane = threadIdx.x % kLanes, head = blockIdx.y, key_head = key_head_of(rule, head);
  const int first = (blockIdx.x * kWarps + threadIdx.x / kLanes) * kColumns;
  const auto exists = [&](int column, int i) {
    return first + column < rule.value_dim && i * kLanes + lane < rule.key_dim;
  };
  float* stored = state_of(rule, sequence.sequence, head, first) + lane;
  const float log_rate = rule.log_rate[head], a_bias = rule.a_bias[head];

  float state[kColumns][kEach];
#pragma unroll
  for (int n = 0; n < kColumns * kEach; ++n) {
    const int column = n / kEach, i = n % kEach;
    state[column][i] = exists(column, i) && sequence.position != 0 ? stored[column * rule.key_dim + i * kLanes] : 0;
  }
  const auto keep_state = [&] {
#pragma unroll
    for (int n = 0; n < kColumns * kEach; ++n) {
      if (exists(n / kEach, n % kEach))
        stored[n / kEach * rule.key_dim + n % kEach * kLanes] = state[n / kEach][n % kEach];
    }
  };
  const int certain = sequence.tokens - sequence.guesses;
  wait_for_previous_kernel();

  for (int token = 0; token < sequence.tokens; ++token) {
    if (token == certain) keep_state();
    const int row = sequence.first_row + token;
    float q[kEach], k[kEach], v[kColumns];
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      q[i] = exists(0, i) ? queries_of(rule, row, key_head)[i * kLanes + lane] : 0;
      k[i] = exists(0, i) ? keys_of(rule, row, key_head)[i * kLanes + lane] : 0;
    }
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
      v[column] = first + column < rule.value_dim ? values_of(rule, row, head)[first + column] : 0;
    }
    const float a = load(rule.a, index_of(rule.a, row, head)), b = load(rule.b, index_of(rule.b, row, head));
    const Gates gates = gates_of(a, b, log_rate, a_bias);
    if (token >= certain) {  // Heads that share a key all write the same values.
      const int first_value = 2 * rule.key_heads * rule.key_dim + head * rule.value_dim + first;
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        if (first != 0 || !exists(0, i)) continue;
        log_guess(rule.qkv_log, sequence, token, (rule.key_heads + key_head) * rule.key_dim + i * kLanes + lane, k[i]);
      }
#pragma unroll
      for (int column = 0; column < kColumns; ++column) {
        if (lane != column || first + column >= rule.value_dim) continue;
        log_guess(rule.qkv_log, sequence, token, first_value + column, v[column]);
      }
      if (first == 0 && lane == 0) {
        log_guess(rule.a_log, sequence, token, head, a), log_guess(rule.b_log, sequence, token, head, b);
      }
    }
    const auto dot = [](const float (&x)[kEach], const float (&y)[kEach]) {
      float sum = 0;
#pragma unroll
      for (int i = 0; i < kEach; ++i) sum += x[i] * y[i];
      return warp_sum(sum);
    };
    // The output is taken from the old state and the change, so that all of the sums can run side by side.
    const float q_factor = rsqrtf((dot(q, q) + kLengthEpsilon) * static_cast<float>(rule.key_dim));
    const float k_factor = rsqrtf(dot(k, k) + kLengthEpsilon), overlap = dot(q, k);
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
      const float change = gates.strength * (v[column] - gates.decay * k_factor * dot(state[column], k)) * k_factor;
      v[column] = (gates.decay * dot(state[column], q) + overlap * change) * q_factor;
#pragma unroll
      for (int i = 0; i < kEach; ++i) state[column][i] = gates.decay * state[column][i] + change * k[i];
    }
#pragma unroll
    for (int column = 0; column < kColumns; ++column) {
      if (lane != column || first + column >= rule.value_dim || rule.out.data == nullptr) continue;
      store(rule.out, index_of(rule.out, row, head * rule.value_dim + first + column), v[column]);
    }
  }
  if (sequence.guesses == 0) keep_state();
}

template <int kLength, int kRun>
void launch_convolution(const Queue& queue, const Convolution& convolution, SequenceList sequences) {
  const dim3 blocks(pieces(sequences.most_tokens, kRun), pieces(convolution.width, kThreads), sequences.count);
  launch<convolve_runs<kLength, kRun>>(queue, blocks, kThreads, 0, convolution, sequences.entries);
}

template <int kEach, int kColumns>
void launch_recurrence(const Queue& queue, const DeltaRule& rule, SequenceList sequences) {
  const dim3 blocks(pieces(rule.value_dim, kWarps * kColumns), rule.heads, sequences.count);
  launch<recur_by_token<kEach, kColumns>>(queue, blocks, kThreads, 0, rule, sequences.entries);
}

}  // namespace

void convolve(const Queue& queue, const Convolution& convolution, SequenceList sequences) {
  if (convolution.length > 4) return launch_convolution<64, 64>(queue, convolution, sequences);
  if (sequences.most_tokens <= 4) return launch_convolution<4, 4>(queue, convolution, sequences);
  launch_convolution<4, 24>(queue, convolution, sequences);
}

void recur(const Queue& queue, const DeltaRule& rule, SequenceList sequences) {
  if (rule.key_dim <= 4 * kLanes) return launch_recurrence<4, 4>(queue, rule, sequences);
  launch_recurrence<32, 1>(queue, rule, sequences);
}

}  // namespace yoke::cuda
