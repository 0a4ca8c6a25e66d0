// What the product kernels share: where octets lie, and where sums go.
#pragma once

#include "backends/cuda/kernels/codecs.cuh"
#include "backends/cuda/kernels/products.h"

namespace yoke::cuda {

// Kernels number a matrix's rows of octets so that each two make an operand. In a gated product these are an octet of
// the gate and the same rows of the other half. This is the first row of one.
__device__ inline int first_row_of(const Product& product, int octet) {
  return product.gated ? octet / 2 * 8 + octet % 2 * (product.rows / 2) : octet * 8;
}

__device__ inline int input_row(const Routing& routing, int pair) {
  return routing.is_second ? pair : pair / routing.chosen;
}

// Among those held here, or -1.
__device__ inline int expert_of(const Routing& routing, int pair) {
  const auto* routes = static_cast<const float*>(routing.routes.data);
  const int id = static_cast<int>(routes[index_of(routing.routes, pair / routing.chosen, pair % routing.chosen)]);
  const int expert = id - routing.first_expert;
  return expert >= 0 && expert < routing.experts ? expert : -1;
}

// `item` is a token or, with experts, a pair.
__device__ inline size_t output_index(const Routing& routing, const Part& part, int item) {
  if (!routing.is_second) return index_of(part.out, item, 0);
  return index_of(part.out, item / routing.chosen, item % routing.chosen * part.rows);
}

// `value` lacks only the bias.
__device__ inline void store_product(const Product& product, int item, int row, float value) {
  int index = 0;
  while (index + 1 < product.part_count && row >= product.parts[index + 1].first_row) ++index;
  const Part& part = product.parts[index];
  row -= part.first_row;
  if (row >= part.rows) return;
  if (part.bias != nullptr) value += part.bias[row];
  store(part.out, output_index(product.routing, part, item) + row, value);
}

// Moves one chunk of some octets into shared memory, as [octet][codes] and then [octet][scales]. A whole warp calls it.
template <Codec kCodec>
struct OctetReader {
  using T = Traits<kCodec>;
  static constexpr int kChunkBytes = kCodec == Codec::bf16 ? kChunk * 2 : T::kBytes;

  size_t second_offset;
  uint32_t pair_stride, pitch;
  size_t code_offset, scale_offset;  // This lane's.
  int lane;

  __device__ explicit OctetReader(const Product& product)
      : second_offset(first_row_of(product, 1) * product.matrix.pitch),
        pair_stride(first_row_of(product, 2) * product.matrix.pitch),
        pitch(product.matrix.pitch),
        lane(threadIdx.x % kLanes) {
    code_offset = kCodec == Codec::bf16  ? lane / 8 * pitch + swizzled_piece(lane) * 16
                  : T::kCodeBytes == 256 ? lane / 16 * second_offset + lane % 16 * 16
                                         : lane * 16;
    const int octet = lane / kScalePieces;
    scale_offset = octet / 2 * pair_stride + octet % 2 * second_offset + T::kCodeBytes + lane % kScalePieces * 16;
  }

  // Calls copy(offset in shared memory, source) for this lane's pieces of `count` octets, at most kMost. The scales go
  // to `scales_at`.
  template <int kMost, class Copy>
  __device__ void read(const std::byte* first, int count, int scales_at, Copy copy) const {
    const std::byte* source = first + code_offset;
#pragma unroll
    for (int top = 0; top < kMost; top += 2, source += pair_stride) {
      const int to = top * T::kCodeBytes + lane * 16;
      if constexpr (T::kCodeBytes == 256) {
        if (top + 1 < count || (top < count && lane < 16)) copy(to, source);
      } else {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          if (top + half >= count) continue;
          copy(to + half * T::kCodeBytes, source + half * second_offset);
          if (kCodec == Codec::bf16) copy(to + half * T::kCodeBytes + 512, source + half * second_offset + 4 * pitch);
        }
      }
    }
    if (T::kScaleBytes != 0 && lane < count * kScalePieces) copy(scales_at + lane * 16, first + scale_offset);
  }

 private:
  static constexpr int kScalePieces = T::kScaleBytes == 32 ? 2 : 1;
};

// How many of a piece's 16 bytes lie inside a row of `columns` BF16 values.
__device__ inline int bytes_inside(int column, int columns) { return min(max(columns - column, 0), 8) * 2; }

}  // namespace yoke::cuda
