// Weights in device memory, and the kernels that put them there and read them back.
#pragma once

#include "backends/cuda/kernels/common.h"
#include "checkpoint/random_recipe.h"
#include "checkpoint/weight_format.h"

namespace yoke::cuda {

// Tensor cores take a matrix in octets: 8 rows by kChunk columns.
inline constexpr int kChunk = 64;

enum class Codec : uint8_t {
  general,  // Any format, row by row as in a MatrixBlock, for FP32 arithmetic.
  bf16,     // Row by row too, so that cuBLASLt reads it in place.
  // The rest are [rows / 8][chunks][octet], where an octet is its codes in the order of the lanes, then its scales.
  fp8,
  block_fp8,
  nvfp4,
  mxfp4,
  affine4,
  affine8,
};

struct OctetBytes {
  int codes, scales;
};

constexpr OctetBytes octet_bytes(Codec codec) {
  switch (codec) {
    case Codec::fp8:
      return {512, 0};
    case Codec::block_fp8:
    case Codec::affine8:
      return {512, 32};
    case Codec::nvfp4:
    case Codec::affine4:
      return {256, 32};
    case Codec::mxfp4:
      return {256, 16};
    default:
      return {1024, 0};
  }
}

// Rows are padded with zeros to whole octets, and columns to whole chunks.
struct Matrix {
  WeightFormat format;
  Codec codec;
  int rows, columns;
  std::byte* codes;
  size_t pitch;                // Bytes in a row of codes or, for 8 rows of octets, an eighth of theirs.
  std::byte *scales, *biases;  // Of Codec::general only.
  size_t scale_pitch;
  float* row_scales;
};

// Why a matrix cannot be packed, as bits.
inline constexpr unsigned kNotANumber = 1, kScaleTooLarge = 2;

// Copies `band`, which is Codec::general with any pitches, into the rows of `matrix` from `first_row` on.
void pack(const Queue& queue, const Matrix& band, const Matrix& matrix, int first_row, unsigned* faults);

// Fills `band` as random weights fill the rectangle that begins at the given row and column.
void generate(const Queue& queue, const RandomRecipe& recipe, size_t first_row, size_t first_column,
              const Matrix& band);

// Writes the values of `count` rows without their row scales. Each row of `out` has room for whole chunks.
void expand(const Queue& queue, const Matrix& matrix, int first_row, int count, View out);

// Row r of `out` is the table's row tokens[r].token - first_token, or zeros if that is not among its `count`.
void embed(const Queue& queue, const Matrix& table, int count, int first_token, const TokenRow* tokens, int rows,
           View out);

}  // namespace yoke::cuda
