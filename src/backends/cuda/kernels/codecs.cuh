// How each format becomes an operand of the tensor cores, without loss.
//
// A lane holds 16 neighbouring columns of an octet: quarter lane % 4 of row lane / 4. Masking a code into the low
// exponent and high mantissa bits of a BF16 gives exactly its value times a tiny power of two, subnormals included, and
// packing arranges the bits so that this takes few instructions.
#pragma once

#include <cuda_fp16.h>

#include <type_traits>

#include "backends/cuda/kernels/device.cuh"
#include "backends/cuda/kernels/matrix.h"

namespace yoke::cuda {

struct Fragment {
  uint32_t pairs[8];
  float scale, bias;
};

// 2^96, twice. One operand of a boosted product is multiplied by it, so activations must be below 2^32.
inline constexpr uint32_t kBoostPair = 0x6F806F80;
inline constexpr float kBoost = 0x1p96F;

template <Codec kCodec>
struct Traits {
  static constexpr int kCodeBytes = octet_bytes(kCodec).codes, kScaleBytes = octet_bytes(kCodec).scales;
  static constexpr int kBytes = kCodeBytes + kScaleBytes;
  static constexpr bool kIsE4m3 = kCodec == Codec::fp8 || kCodec == Codec::block_fp8;
  static constexpr bool kIsE2m1 = kCodec == Codec::nvfp4 || kCodec == Codec::mxfp4;
  static constexpr bool kHasBias = kCodec == Codec::affine4 || kCodec == Codec::affine8;
  static constexpr bool kScalesSums = kHasBias || kCodec == Codec::block_fp8;
  static constexpr bool kIsBoosted = kIsE4m3 || kHasBias;
  // Turns pairs, after any boost, into values.
  static constexpr float kGain = kIsE4m3                    ? 0x1p24F
                                 : kIsE2m1                  ? 0x1p7F
                                 : kCodec == Codec::affine4 ? 0x1p33F
                                 : kCodec == Codec::affine8 ? 0x1p37F
                                                            : 1;
};

// Calls `action` with the codec as a compile-time constant. It is not Codec::general.
template <class Action>
__host__ __device__ inline void with_codec(Codec codec, Action action) {
  switch (codec) {
    case Codec::fp8:
      return action(std::integral_constant<Codec, Codec::fp8>());
    case Codec::block_fp8:
      return action(std::integral_constant<Codec, Codec::block_fp8>());
    case Codec::nvfp4:
      return action(std::integral_constant<Codec, Codec::nvfp4>());
    case Codec::mxfp4:
      return action(std::integral_constant<Codec, Codec::mxfp4>());
    case Codec::affine4:
      return action(std::integral_constant<Codec, Codec::affine4>());
    case Codec::affine8:
      return action(std::integral_constant<Codec, Codec::affine8>());
    default:
      return action(std::integral_constant<Codec, Codec::bf16>());
  }
}

// In shared memory an octet of BF16, weights or activations, is [8][128 bytes]. Odd rows swap their 16-byte pieces in
// pairs, so that reading it has no bank conflicts. This is the piece of its row that belongs at `place`.
__device__ inline int swizzled_piece(int place) { return place % 8 ^ place / 8 % 2; }

__device__ inline void read_bf16_octet(const std::byte* octet, int lane, uint32_t (&pairs)[8]) {
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const uint4 piece = reinterpret_cast<const uint4*>(octet)[(2 * lane + i) ^ lane / 4 % 2];
    pairs[4 * i] = piece.x, pairs[4 * i + 1] = piece.y, pairs[4 * i + 2] = piece.z, pairs[4 * i + 3] = piece.w;
  }
}

template <Codec kCodec>
__device__ inline Fragment read_fragment(const std::byte* codes, const std::byte* scales, int lane,
                                         bool has_f16_scales) {
  using T = Traits<kCodec>;
  Fragment out{};
  if constexpr (kCodec == Codec::bf16) {
    read_bf16_octet(codes, lane, out.pairs);
  } else if constexpr (T::kCodeBytes == 512) {
    const uint4 piece = reinterpret_cast<const uint4*>(codes)[lane];
    const uint32_t words[4] = {piece.x, piece.y, piece.z, piece.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t word = words[i];
      out.pairs[2 * i] = word & (T::kIsE4m3 ? 0x87F087F0 : 0x00FF00FF);
      out.pairs[2 * i + 1] = T::kIsE4m3 ? (word << 4 & 0x80F080F0) | (word >> 4 & 0x07000700) : word >> 8 & 0x00FF00FF;
    }
  } else {
    const uint2 piece = reinterpret_cast<const uint2*>(codes)[lane];
    uint32_t scale = 0;  // Times 2^119, twice. Its product with a code has at most 6 significant bits.
    if constexpr (kCodec == Codec::nvfp4) scale = static_cast<uint32_t>(scales[lane]) * 0x00100010 + 0x70007000;
    if constexpr (kCodec == Codec::mxfp4) scale = static_cast<uint32_t>(scales[lane / 2]) * 0x00800080;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint32_t word = i == 0 ? piece.x : piece.y;
      uint32_t* pairs = out.pairs + 4 * i;
      if constexpr (T::kIsE2m1) {
        constexpr uint32_t kMask = 0x81C081C0;
        pairs[0] = multiply_pairs(word & kMask, scale);
        pairs[1] = multiply_pairs(__funnelshift_r(word, word, 3) & kMask, scale);
        pairs[2] = multiply_pairs(__funnelshift_r(word, word, 6) & kMask, scale);
        pairs[3] = multiply_pairs((word & 0x001B001B) * 0x4108 & kMask, scale);  // The product gathers the last bits.
      } else {
        constexpr uint32_t kMask = 0x00F000F0;
        pairs[0] = word << 4 & kMask, pairs[1] = word & kMask, pairs[2] = word >> 4 & kMask,
        pairs[3] = word >> 8 & kMask;
      }
    }
  }
  if constexpr (T::kScalesSums) {
    const uint32_t word = reinterpret_cast<const uint32_t*>(scales)[lane / 4];
    if constexpr (T::kHasBias) {
      out.scale = has_f16_scales ? __half2float(__ushort_as_half(word & 0xFFFF)) : low_of(word);
      out.bias = has_f16_scales ? __half2float(__ushort_as_half(word >> 16)) : high_of(word);
    } else {
      out.scale = __uint_as_float(word);
    }
  }
  return out;
}

// The inverse of read_fragment, for the `codes` of 4 or 8 columns that share a word.
template <Codec kCodec>
__device__ inline uint32_t pack_word(const uint32_t* codes) {
  using T = Traits<kCodec>;
  const auto pair = [&](int i) {
    const uint32_t both = codes[2 * i] | codes[2 * i + 1] << 16;
    if constexpr (T::kIsE4m3) return (both & 0x00800080) << 8 | (both & 0x007F007F) << 4;
    if constexpr (T::kIsE2m1) return (both & 0x00080008) << 12 | (both & 0x00070007) << 6;
    return both;
  };
  if constexpr (T::kIsE4m3) {
    return pair(0) | (pair(1) & 0x80F080F0) >> 4 | (pair(1) & 0x07000700) << 4;
  } else if constexpr (T::kIsE2m1) {
    return pair(0) | __funnelshift_l(pair(1), pair(1), 3) | __funnelshift_l(pair(2), pair(2), 6) |
           (pair(3) & 0x00C000C0) >> 3 | (pair(3) & 0x01000100) >> 8 | (pair(3) & 0x80008000) >> 14;
  } else if constexpr (kCodec == Codec::affine8) {
    return pair(0) | pair(1) << 8;
  } else {
    return pair(0) | pair(1) << 4 | pair(2) << 8 | pair(3) << 12;
  }
}

__device__ inline void boost(uint32_t (&pairs)[8]) {
#pragma unroll
  for (uint32_t& pair : pairs) pair = multiply_pairs(pair, kBoostPair);
}

// The sums of a chunk of activations for this lane's two tokens, in the units of a code, which is what a bias weighs.
template <Codec kCodec, bool kInputsAreBoosted>
__device__ inline float2 sum_inputs(const uint32_t (&inputs)[8]) {
  if constexpr (!Traits<kCodec>::kHasBias) return {};
  constexpr uint32_t kOnes = kInputsAreBoosted ? 0x0F800F80 : kTwoOnes;
  float sums[4] = {};
#pragma unroll
  for (int i = 0; i < 8; i += 2) multiply(sums, {kOnes, kOnes, kOnes, kOnes}, inputs[i], inputs[i + 1]);
  return {sums[0] / Traits<kCodec>::kGain, sums[1] / Traits<kCodec>::kGain};
}

// Adds the products of two octets of weights with an octet of activations, whose rows are tokens.
template <Codec kCodec>
__device__ inline void accumulate(float (&sums)[4], const Fragment& top, const Fragment& bottom,
                                  const uint32_t (&inputs)[8], float2 input_sums) {
  using T = Traits<kCodec>;
  float unscaled[4] = {};
#pragma unroll
  for (int i = 0; i < 8; i += 2) {
    multiply(T::kScalesSums ? unscaled : sums, {top.pairs[i], bottom.pairs[i], top.pairs[i + 1], bottom.pairs[i + 1]},
             inputs[i], inputs[i + 1]);
  }
#pragma unroll
  for (int i = 0; i < 4 && T::kScalesSums; ++i) {
    const Fragment& half = i < 2 ? top : bottom;
    sums[i] += half.scale * unscaled[i];
    if constexpr (T::kHasBias) sums[i] += half.bias * (i % 2 == 0 ? input_sums.x : input_sums.y);
  }
}

// Matrices of Codec::general, one value at a time.
__device__ inline float float_from_e4m3(uint32_t code) {
  if ((code & 0x7F) == 0x7F) return NAN;
  return 256 * __half2float(__ushort_as_half((code & 0x80) << 8 | (code & 0x7F) << 7));
}

__device__ inline float element_at(Element type, const std::byte* data, int index) {
  switch (type) {
    case Element::f32:
      return reinterpret_cast<const float*>(data)[index];
    case Element::f16:
      return __half2float(reinterpret_cast<const __half*>(data)[index]);
    case Element::bf16:
      return low_of(reinterpret_cast<const uint16_t*>(data)[index]);
    case Element::e4m3:
      return float_from_e4m3(static_cast<uint32_t>(data[index]));
    default:
      return data[index] == std::byte{0xFF} ? NAN : ldexpf(1, static_cast<int>(data[index]) - 127);
  }
}

__device__ inline uint32_t code_at(const Matrix& matrix, int row, int column) {
  const uint32_t bits = matrix.format.bits, first_bit = column * bits, shift = first_bit % 8;
  const std::byte* first = matrix.codes + row * matrix.pitch + first_bit / 8;
  auto window = static_cast<uint32_t>(first[0]);
  if (shift + bits > 8) window |= static_cast<uint32_t>(first[1]) << 8;
  return window >> shift & ((1U << bits) - 1);
}

// Columns `first` to `first + 7` of a row of FP32, FP16 or BF16. `first` is a multiple of 8.
__device__ inline void read_eight_floats(Element code, const std::byte* row, int first, float (&values)[8]) {
  if (code == Element::f32) {
    const float4* four = reinterpret_cast<const float4*>(row) + first / 4;
    const float4 a = four[0], b = four[1];
    values[0] = a.x, values[1] = a.y, values[2] = a.z, values[3] = a.w;
    values[4] = b.x, values[5] = b.y, values[6] = b.z, values[7] = b.w;
    return;
  }
  const uint4 piece = reinterpret_cast<const uint4*>(row)[first / 8];
  const uint32_t words[4] = {piece.x, piece.y, piece.z, piece.w};
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const uint32_t bits = words[i / 2] >> i % 2 * 16 & 0xFFFF;
    values[i] = code == Element::bf16 ? low_of(bits) : __half2float(__ushort_as_half(bits));
  }
}

// The same of a matrix that lies row by row, without the row scale.
__device__ inline void read_eight(const Matrix& matrix, int row, int first, float (&values)[8]) {
  const WeightFormat format = matrix.format;
  if (format.bits >= 16) {
    read_eight_floats(format.code, matrix.codes + row * matrix.pitch, first, values);
  } else {
    float scale = 1, bias = 0;
    if (format.group != 0) {
      const size_t offset = row * matrix.scale_pitch;
      scale = element_at(format.scale, matrix.scales + offset, first / format.group);
      if (format.code == Element::integer)
        bias = element_at(format.scale, matrix.biases + offset, first / format.group);
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const uint32_t code = code_at(matrix, row, first + i);
      const float value = format.code == Element::e4m3   ? float_from_e4m3(code)
                          : format.code == Element::e2m1 ? low_of((code & 8) << 12 | (code & 7) << 6) * 0x1p126F
                                                         : static_cast<float>(code);
      values[i] = value * scale + bias;
    }
  }
}

}  // namespace yoke::cuda
