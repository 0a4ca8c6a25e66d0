#include "backends/cuda/kernels/codecs.cuh"
#include "base/hash.h"

namespace yoke::cuda {
namespace {

constexpr int kThreads = 256;

// One thread for each 16 columns of a row.
template <Codec kCodec>
__global__ void pack_octets(Matrix band, Matrix matrix, int first_row, unsigned* faults) {
  using T = Traits<kCodec>;
  begin_kernel();
  const int first = (blockIdx.y * kThreads + threadIdx.x) * 16, row = blockIdx.x;
  if (first >= band.columns) return;
  const int lane = (first_row + row) % 8 * 4 + first % kChunk / 16;
  std::byte* octet = matrix.codes + (first_row + row) / 8 * 8 * matrix.pitch + first / kChunk * T::kBytes;
  std::byte* scales_out = octet + T::kCodeBytes;
  const std::byte* scales = band.scales + row * band.scale_pitch;
  const int group = band.format.group == 0 ? 0 : first / band.format.group;

  uint32_t codes[16], sign = 0, kept = 0xFF, problems = 0;
  if constexpr (kCodec == Codec::nvfp4) {
    const float scale = element_at(Element::e4m3, scales, group);
    if (isnan(scale)) problems |= kNotANumber;
    sign = scale < 0 ? 8 : 0, kept = scale == 0 ? 0 : 0xFF;
    // Unsigned E5M3, which has no subnormals.
    scales_out[lane] = static_cast<std::byte>(__float_as_uint(fabsf(scale) * 0x1p119F) >> 20);
  } else if constexpr (kCodec == Codec::mxfp4) {
    const int exponent = static_cast<int>(scales[group]) + 119;
    if (exponent > 254) problems |= scales[group] == std::byte{0xFF} ? kNotANumber : kScaleTooLarge;
    if (lane % 2 == 0) scales_out[lane / 2] = static_cast<std::byte>(exponent);
  } else if constexpr (T::kScalesSums) {
    uint32_t word = 0;
    if constexpr (T::kHasBias) {
      const auto* biases = reinterpret_cast<const uint16_t*>(band.biases + row * band.scale_pitch);
      word = reinterpret_cast<const uint16_t*>(scales)[group] | static_cast<uint32_t>(biases[group]) << 16;
    } else {
      word = __float_as_uint(element_at(band.format.scale, scales, group));
    }
    if (lane % 4 == 0) reinterpret_cast<uint32_t*>(scales_out)[lane / 4] = word;
  }
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    codes[i] = first + i < band.columns ? (code_at(band, row, first + i) ^ sign) & kept : 0;
    if (T::kIsE4m3 && (codes[i] & 0x7F) == 0x7F) problems |= kNotANumber;
  }
  constexpr int kWords = T::kCodeBytes / kLanes / 4;
#pragma unroll
  for (int i = 0; i < kWords; ++i) {
    reinterpret_cast<uint32_t*>(octet)[lane * kWords + i] = pack_word<kCodec>(codes + i * 16 / kWords);
  }
  if (problems != 0) atomicOr(faults, problems);
}

__device__ inline uint32_t random_byte(uint64_t key, size_t index) {
  return random_bits(key, index / 8) >> index % 8 * 8 & 0xFF;
}

// One block for each row. It must give the bits that checkpoint/random_weights.cpp gives.
__global__ void generate_rows(const __grid_constant__ RandomRecipe recipe, size_t first_row, size_t first_column,
                              Matrix band) {
  begin_kernel();
  const WeightFormat format = band.format;
  const size_t row = blockIdx.x;
  const uint64_t key = random_bits(recipe.key, first_row + row);
  std::byte* codes = band.codes + row * band.pitch;
  if (threadIdx.x == 0) band.row_scales[row] = recipe.row_scale;
  if (format.bits >= 16) {
    for (int k = threadIdx.x; k < band.columns; k += kThreads) {
      const size_t column = first_column + k;
      const auto draw = static_cast<int16_t>(random_bits(key, column / 4) >> column % 4 * 16);
      const float value = __fadd_rn(recipe.centre, __fmul_rn(recipe.spread * 0x1p-15F, draw));
      if (format.code == Element::f32) reinterpret_cast<float*>(codes)[k] = value;
      if (format.code == Element::f16) reinterpret_cast<__half*>(codes)[k] = __float2half_rn(value);
      if (format.code == Element::bf16) reinterpret_cast<uint16_t*>(codes)[k] = pair_of(value, 0);
    }
    return;
  }
  for (size_t i = threadIdx.x; i < band.pitch; i += kThreads) {
    const uint32_t byte = random_byte(key, first_column * format.bits / 8 + i);
    codes[i] = static_cast<std::byte>(format.code == Element::e4m3 ? RandomRecipe::e4m3_code(byte) : byte);
  }
  if (format.group == 0) return;
  const uint64_t scale_key = random_bits(~recipe.key, first_row + row);
  const size_t width = band.scale_pitch / pieces(band.columns, format.group);
  for (size_t i = threadIdx.x; i < band.scale_pitch; i += kThreads) {
    const size_t draw = random_byte(scale_key, first_column / format.group + i / width) % RandomRecipe::kScales;
    band.scales[row * band.scale_pitch + i] = recipe.scales[draw * width + i % width];
    if (format.code == Element::integer)
      band.biases[row * band.scale_pitch + i] = recipe.biases[draw * width + i % width];
  }
}

// Columns `first` to `first + 15` of any matrix, without the row scale.
__device__ inline void read_sixteen(const Matrix& matrix, int row, int first, float (&values)[2][8]) {
  if (matrix.codec == Codec::general || matrix.codec == Codec::bf16) {
    read_eight(matrix, row, first, values[0]);
    read_eight(matrix, row, first + 8, values[1]);
    return;
  }
  with_codec(matrix.codec, [&](auto codec) {
    using T = Traits<codec.value>;
    const std::byte* octet = matrix.codes + row / 8 * 8 * matrix.pitch + first / kChunk * T::kBytes;
    Fragment fragment = read_fragment<codec.value>(octet, octet + T::kCodeBytes, row % 8 * 4 + first % kChunk / 16,
                                                   matrix.format.scale == Element::f16);
    if constexpr (T::kIsBoosted) boost(fragment.pairs);
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const uint32_t pair = fragment.pairs[i / 2];
      const float value = (i % 2 == 0 ? low_of(pair) : high_of(pair)) * T::kGain;
      values[i / 8][i % 8] = T::kScalesSums ? value * fragment.scale + fragment.bias : value;
    }
  });
}

__device__ inline void store_eight(const View& out, size_t index, const float (&v)[8]) {
  if (out.narrow) {
    static_cast<uint4*>(out.data)[index / 8] = {pair_of(v[0], v[1]), pair_of(v[2], v[3]), pair_of(v[4], v[5]),
                                                pair_of(v[6], v[7])};
  } else {
    static_cast<float4*>(out.data)[index / 4] = {v[0], v[1], v[2], v[3]};
    static_cast<float4*>(out.data)[index / 4 + 1] = {v[4], v[5], v[6], v[7]};
  }
}

// A warp takes an octet at a time.
__global__ void expand_octets(Matrix matrix, int first_row, int count, View out) {
  begin_kernel();
  const int lane = threadIdx.x % kLanes, row = blockIdx.x * 8 + lane / 4;
  if (row >= count) return;
  for (int chunk = threadIdx.x / kLanes; chunk * kChunk < matrix.columns; chunk += kThreads / kLanes) {
    const int first = chunk * kChunk + lane % 4 * 16;
    float values[2][8];
    read_sixteen(matrix, first_row + row, first, values);
    store_eight(out, index_of(out, row, first), values[0]);
    store_eight(out, index_of(out, row, first + 8), values[1]);
  }
}

__global__ void embed_rows(Matrix table, int count, int first_token, const TokenRow* tokens, View out) {
  begin_kernel();
  const int first = (blockIdx.y * kThreads + threadIdx.x) * 16, row = tokens[blockIdx.x].token - first_token;
  if (first >= table.columns) return;
  const bool is_held = row >= 0 && row < count;
  float values[2][8] = {};
  if (is_held) read_sixteen(table, row, first, values);
  const float scale = is_held ? table.row_scales[row] : 0;
#pragma unroll
  for (int i = 0; i < 16; ++i) values[i / 8][i % 8] *= scale;
  store_eight(out, index_of(out, blockIdx.x, first), values[0]);
  if (first + 8 < table.columns) store_eight(out, index_of(out, blockIdx.x, first + 8), values[1]);
}

void copy_rows(const Queue& queue, void* to, size_t to_pitch, const void* from, size_t bytes, int rows) {
  if (bytes == 0) return;
  check(cudaMemcpy2DAsync(to, to_pitch, from, bytes, bytes, rows, cudaMemcpyDeviceToDevice, queue.stream),
        "placing weights");
}

}  // namespace

void pack(const Queue& queue, const Matrix& band, const Matrix& matrix, int first_row, unsigned* faults) {
  const size_t scale_bytes = band.rows * sizeof(float);
  copy_rows(queue, matrix.row_scales + first_row, scale_bytes, band.row_scales, scale_bytes, 1);
  if (matrix.codec == Codec::general || matrix.codec == Codec::bf16) {
    const size_t offset = first_row * matrix.scale_pitch;
    copy_rows(queue, matrix.codes + first_row * matrix.pitch, matrix.pitch, band.codes, band.pitch, band.rows);
    copy_rows(queue, matrix.scales + offset, matrix.scale_pitch, band.scales, band.scale_pitch, band.rows);
    if (!band.format.has_biases()) return;
    return copy_rows(queue, matrix.biases + offset, matrix.scale_pitch, band.biases, band.scale_pitch, band.rows);
  }
  with_codec(matrix.codec, [&](auto codec) {
    if constexpr (codec.value != Codec::bf16) {
      launch<pack_octets<codec.value>>(queue, dim3(band.rows, pieces(band.columns, 16 * kThreads)), kThreads, 0, band,
                                       matrix, first_row, faults);
    }
  });
}

void generate(const Queue& queue, const RandomRecipe& recipe, size_t first_row, size_t first_column,
              const Matrix& band) {
  launch<generate_rows>(queue, band.rows, kThreads, 0, recipe, first_row, first_column, band);
}

void expand(const Queue& queue, const Matrix& matrix, int first_row, int count, View out) {
  launch<expand_octets>(queue, pieces(count, 8), kThreads, 0, matrix, first_row, count, out);
}

void embed(const Queue& queue, const Matrix& table, int count, int first_token, const TokenRow* tokens, int rows,
           View out) {
  launch<embed_rows>(queue, dim3(rows, pieces(table.columns, 16 * kThreads)), kThreads, 0, table, count, first_token,
                     tokens, out);
}

}  // namespace yoke::cuda
