// A block multiplies 256 rows by 64 tokens, straight from the packed weights. It serves experts in prefill, batches
// too small to repay expanding a matrix, and the formats whose values BF16 cannot hold.
#include <algorithm>

#include "backends/cuda/kernels/products.cuh"

namespace yoke::cuda {
namespace {

constexpr int kWarps = 8, kThreads = kWarps * kLanes, kOctets = 4, kTileRows = kWarps * kOctets * 8;
constexpr int kInputBytes = kTileTokens * kChunk * 2;

constexpr int stages(Codec codec) { return codec == Codec::bf16 ? 2 : octet_bytes(codec).codes == 512 ? 3 : 4; }
constexpr int warp_bytes(Codec codec) { return kOctets * (octet_bytes(codec).codes + octet_bytes(codec).scales); }
constexpr int stage_bytes(Codec codec) { return kInputBytes + kWarps * warp_bytes(codec); }

// `first` and `second` are the sums of one row in each octet of an operand, without their row scales.
__device__ inline void finish(const Product& product, const float* row_scales, int item, int octet, int row_in_octet,
                              float first, float second) {
  const int row = first_row_of(product, octet) + row_in_octet, next = first_row_of(product, octet + 1) + row_in_octet;
  if (product.gated)
    return store_product(product, item, row, silu(first * row_scales[row]) * second * row_scales[next]);
  store_product(product, item, row, first * row_scales[row]);
  if (next < product.rows) store_product(product, item, next, second * row_scales[next]);
}

// The grid is (token tiles, row tiles, parts of the columns). With several parts, the sums go to `partials`, as
// [part][token][row in the order of the octets].
template <Codec kCodec>
__global__ __launch_bounds__(kThreads, 2) void tiled(const __grid_constant__ Product product, SortedPairs sorted,
                                                     float* partials) {
  using T = Traits<kCodec>;
  constexpr int kStages = stages(kCodec), kStageBytes = stage_bytes(kCodec), kScalesAt = kOctets * T::kCodeBytes;
  extern __shared__ __align__(128) std::byte shared[];
  begin_kernel();
  const bool is_routed = sorted.tiles != nullptr;
  const int first_token = blockIdx.x * kTileTokens;
  const ExpertTile tile =
      is_routed ? sorted.tiles[blockIdx.x] : ExpertTile{0, first_token, min(kTileTokens, product.tokens - first_token)};
  if (tile.count == 0) return;
  const auto item = [&](int i) { return is_routed ? sorted.pairs[tile.first + i] : tile.first + i; };

  const int warp = threadIdx.x / kLanes, lane = threadIdx.x % kLanes, columns = product.matrix.columns;
  const int first_octet = (blockIdx.y * kWarps + warp) * kOctets, octets = product.rows / 8 - first_octet;
  const int all_chunks = pieces(columns, kChunk), per_part = pieces(all_chunks, gridDim.z);
  const int first_chunk = blockIdx.z * per_part, chunks = min(per_part, all_chunks - first_chunk);
  const size_t expert_row = static_cast<size_t>(tile.expert) * product.rows;
  const std::byte* weights =
      product.matrix.codes + (expert_row + first_row_of(product, first_octet)) * product.matrix.pitch;
  const OctetReader<kCodec> reader(product);
  const uint16_t* inputs[2];  // This thread copies a piece of two tokens. Absent ones repeat the last.
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int token = item(min(static_cast<int>(threadIdx.x / 8 + i * kThreads / 8), tile.count - 1));
    inputs[i] = static_cast<const uint16_t*>(product.in.data) +
                index_of(product.in, is_routed ? input_row(product.routing, token) : token, 0);
  }

  const int own_weights = kInputBytes + warp * warp_bytes(kCodec);
  const auto fill = [&](int step) {
    if (step < chunks) {
      const uint32_t stage = shared_address(shared) + step % kStages * kStageBytes;
      const int chunk = first_chunk + step, column = chunk * kChunk + swizzled_piece(lane) * 8;
      reader.template read<kOctets>(weights + static_cast<size_t>(chunk) * reader.kChunkBytes, min(octets, kOctets),
                                    kScalesAt,
                                    [&](int to, const std::byte* from) { copy_piece(stage + own_weights + to, from); });
      const int bytes = bytes_inside(column, columns);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (static_cast<int>(threadIdx.x / 64 * 8 + i * kThreads / 8) >= tile.count) continue;
        copy_piece(stage + (i * kThreads + threadIdx.x) * 16, inputs[i] + (bytes == 0 ? 0 : column), bytes);
      }
    }
    close_copy_group();
  };

  float sums[kOctets / 2][kTileTokens / 8][4] = {};
  for (int step = 0; step < kStages - 1; ++step) fill(step);
  for (int step = 0; step < chunks; ++step) {
    wait_for_copies<kStages - 2>();
    __syncthreads();
    fill(step + kStages - 1);
    if (octets <= 0) continue;
    const std::byte *stage = shared + step % kStages * kStageBytes, *codes = stage + own_weights;
    Fragment fragments[kOctets];
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      fragments[i] = read_fragment<kCodec>(codes + i * T::kCodeBytes, codes + kScalesAt + i * T::kScaleBytes, lane,
                                           product.matrix.format.scale == Element::f16);
      if constexpr (T::kIsBoosted) boost(fragments[i].pairs);
    }
#pragma unroll
    for (int group = 0; group < kTileTokens / 8; ++group) {
      if (group * 8 >= tile.count) break;
      uint32_t tokens[8];
      read_bf16_octet(stage + group * 8 * kChunk * 2, lane, tokens);
      const float2 input_sums = sum_inputs<kCodec, false>(tokens);
#pragma unroll
      for (int i = 0; i < kOctets; i += 2) {
        accumulate<kCodec>(sums[i / 2][group], fragments[i], fragments[i + 1], tokens, input_sums);
      }
    }
  }

  // Shared memory takes the sums, so that they can be stored by a loop that is not unrolled.
  wait_for_copies<0>();
  __syncthreads();
  auto* own = reinterpret_cast<float*>(shared) + warp * kTileTokens * 20;  // [token][16 rows and padding]
#pragma unroll
  for (int operand = 0; operand < kOctets / 2; ++operand) {
    const int octet = first_octet + 2 * operand;
    if (2 * operand >= octets) break;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kTileTokens / 2; ++i) {
      own[(i / 4 * 8 + lane % 4 * 2 + i % 2) * 20 + i % 4 / 2 * 8 + lane / 4] = sums[operand][i / 4][i % 4] * T::kGain;
    }
    __syncwarp();
    for (int token = lane / 8; token < tile.count; token += 4) {
      const float first = own[token * 20 + lane % 8], second = own[token * 20 + lane % 8 + 8];
      if (gridDim.z == 1) {
        finish(product, product.matrix.row_scales + expert_row, item(token), octet, lane % 8, first, second);
      } else {
        const size_t line = static_cast<size_t>(blockIdx.z) * product.tokens + tile.first + token;
        float* out = partials + line * gridDim.y * kTileRows + octet * 8 + lane % 8;
        out[0] = first, out[8] = second;
      }
    }
  }
}

// One thread for each two sums. The grid is (tokens, row tiles).
__global__ void add_partials(const __grid_constant__ Product product, const float* partials, int parts) {
  begin_kernel();
  const int octet = blockIdx.y * kTileRows / 8 + threadIdx.x / 8 * 2;
  if (octet * 8 >= product.rows) return;
  float first = 0, second = 0;
  for (int part = 0; part < parts; ++part) {
    const size_t line = static_cast<size_t>(part) * product.tokens + blockIdx.x;
    const float* in = partials + line * gridDim.y * kTileRows + octet * 8 + threadIdx.x % 8;
    first += in[0], second += in[8];
  }
  finish(product, product.matrix.row_scales, blockIdx.x, octet, threadIdx.x % 8, first, second);
}

int resident_blocks(const Queue& queue) { return 2 * queue.multiprocessors; }

}  // namespace

size_t partial_sums(const Queue& queue) {
  return static_cast<size_t>(resident_blocks(queue)) * kTileRows * kTileTokens;
}

void tiled_product(const Queue& queue, const Product& product, SortedPairs sorted, float* partials) {
  constexpr int kFewestChunks = 4;
  const int token_tiles = sorted.tiles != nullptr ? sorted.most_tiles : pieces(product.tokens, kTileTokens);
  const int row_tiles = pieces(product.rows, kTileRows), chunks = pieces(product.matrix.columns, kChunk);
  const int wanted = partials == nullptr ? 1 : std::max(resident_blocks(queue) / (token_tiles * row_tiles), 1);
  const int parts = pieces(chunks, std::max(pieces(chunks, wanted), kFewestChunks));
  with_codec(product.matrix.codec, [&](auto codec) {
    launch<tiled<codec.value>>(queue, dim3(token_tiles, row_tiles, parts), kThreads,
                               stages(codec.value) * stage_bytes(codec.value), product, sorted, partials);
  });
  if (parts > 1)
    launch<add_partials>(queue, dim3(product.tokens, row_tiles), kTileRows / 2, 0, product, partials, parts);
}

}  // namespace yoke::cuda
