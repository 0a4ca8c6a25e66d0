// One block runs on each multiprocessor and takes a run of passes, each over a few octets of rows. Its warps split the
// columns. Each has a private ring of asynchronous copies, so the inner loop has no block barrier, and the ring fills
// with weights while the kernels before this one still run.
#include <algorithm>
#include <array>

#include "backends/cuda/kernels/products.cuh"

namespace yoke::cuda {
namespace {

constexpr int kWarps = 16;
constexpr int kInputRowBytes = kChunk * 2;

// A slot of a ring is [octet][codes], [octet][scales], [token][kInputRowBytes].
template <Codec kCodec, int kOctets, int kDepth>
struct Ring {
  static constexpr int kScalesAt = kOctets * Traits<kCodec>::kCodeBytes;
  static constexpr int kInputsAt = kScalesAt + pieces(kOctets * Traits<kCodec>::kScaleBytes, 128) * 128;
  static constexpr int kSlotBytes = kInputsAt + kStreamTokens * kInputRowBytes, kBytes = kDepth * kSlotBytes;
};

// A job is the whole product or, with experts, one pair.
struct Jobs {
  static constexpr int kMost = 256;
  int count;
  int16_t pairs[kMost], experts[kMost];
};

struct Division {
  int passes_per_job;
  int steps;  // In a pass. Each is a chunk for every warp.
};

__device__ inline bool is_routed(const Product& product) { return product.routing.routes.data != nullptr; }

struct Pass {
  int item;        // The first token, or the pair.
  int first_row;   // In the job's rows.
  int matrix_row;  // The same, in the whole matrix.

  // A job's last pass ends at its last row, and so repeats a part of the one before.
  __device__ Pass(const Product& product, const Jobs& jobs, int passes_per_job, int octets, int index) : item(0) {
    int expert = 0;
    if (is_routed(product)) {
      const int job = index / passes_per_job;
      item = jobs.pairs[job], expert = jobs.experts[job], index -= job * passes_per_job;
    }
    first_row = first_row_of(product, max(min(index * octets, product.rows / 8 - octets), 0));
    matrix_row = expert * product.rows + first_row;
  }
};

// Lists the pairs whose experts are held here, and from the back the others.
__device__ inline void find_jobs(const Product& product, Jobs& jobs) {
  const int pairs = product.tokens * product.routing.chosen, lane = threadIdx.x;
  if (lane < kLanes) {
    int count = 0;
    for (int first = 0; first < pairs; first += kLanes) {
      const int pair = first + lane, expert = pair < pairs ? expert_of(product.routing, pair) : -1;
      const unsigned held = __ballot_sync(kWholeWarp, expert >= 0);
      const int before = count + __popc(held & ((1U << lane) - 1)),
                place = expert >= 0 ? before : pairs - 1 - (pair - before);
      if (pair < pairs) jobs.pairs[place] = pair, jobs.experts[place] = expert;
      count += __popc(held);
    }
    if (lane == 0) jobs.count = count;
  }
  __syncthreads();
}

__device__ inline void zero_absent_pairs(const Product& product, const Jobs& jobs) {
  if (!product.routing.is_second) return;
  const Part& part = product.parts[0];
  for (int i = jobs.count + threadIdx.x / kLanes; i < product.tokens * product.routing.chosen; i += kWarps) {
    const size_t first = output_index(product.routing, part, jobs.pairs[i]);
    for (int row = blockIdx.x * kLanes + threadIdx.x % kLanes; row < part.rows; row += gridDim.x * kLanes)
      store(part.out, first + row, 0);
  }
}

// The limit on registers leaves room for the small kernel that comes next.
template <Codec kCodec, int kOctets, int kDepth>
__global__ __maxnreg__(80) void stream(const __grid_constant__ Product product, const Division division) {
  using T = Traits<kCodec>;
  using R = Ring<kCodec, kOctets, kDepth>;
  constexpr int kStepBytes = kWarps * OctetReader<kCodec>::kChunkBytes, kStepColumns = kWarps * kChunk;
  extern __shared__ __align__(128) std::byte rings[];
  __shared__ Jobs jobs;
  const bool needs_previous_for_routes = is_routed(product) && !product.routes_are_settled;
  if (needs_previous_for_routes) wait_for_previous_kernel();
  if (!product.follows_routing) let_next_kernel_begin();
  if (is_routed(product)) find_jobs(product, jobs);
  const auto wait_for_inputs = [&] {
    if (!needs_previous_for_routes) wait_for_previous_kernel();
    if (product.follows_routing) let_next_kernel_begin();
  };
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / kLanes, 0), lane = threadIdx.x % kLanes;
  const int tokens = is_routed(product) ? 1 : product.tokens, columns = product.matrix.columns;
  const int passes = (is_routed(product) ? jobs.count : 1) * division.passes_per_job, share = pieces(passes, gridDim.x);
  const int begin = blockIdx.x * share, end = min(begin + share, passes);
  if (begin >= end) {
    wait_for_inputs();
    return zero_absent_pairs(product, jobs);
  }
  const auto pass_at = [&](int index) { return Pass(product, jobs, division.passes_per_job, kOctets, index); };
  std::byte* const own_ring = rings + warp * R::kBytes;
  const uint32_t ring_address = shared_address(own_ring);
  const OctetReader<kCodec> reader(product);

  // Where this warp's next copies come from. Once all are made, the column stays past the end.
  struct Cursor {
    int pass, column;
    const std::byte* weights;
    const uint16_t* inputs;
  };
  const auto start_of = [&](int index) -> Cursor {
    if (index >= end) return {index, INT_MIN / 2};
    const Pass pass = pass_at(index);
    const int token = is_routed(product) ? input_row(product.routing, pass.item) : lane / 8;
    return {index, warp * kChunk,
            product.matrix.codes + pass.matrix_row * product.matrix.pitch + warp * reader.kChunkBytes,
            static_cast<const uint16_t*>(product.in.data) + index_of(product.in, token, swizzled_piece(lane) * 8)};
  };
  const auto has_work = [&](const Cursor& at) {
    return static_cast<unsigned>(at.column) < static_cast<unsigned>(columns);
  };
  const auto advance = [&](Cursor& at) {
    at.column += kStepColumns, at.weights += kStepBytes;
    if (at.column >= division.steps * kStepColumns) at = start_of(at.pass + 1);
  };
  const auto load_weights = [&](const Cursor& at, int slot) {
    // threadIdx.y is 0. It keeps the address out of the uniform registers, with which nvcc 13.0 makes an illegal
    // instruction of a copy that has a cache policy.
    const uint32_t address = (ring_address + slot) ^ threadIdx.y;
    reader.template read<kOctets>(at.weights, kOctets, R::kScalesAt, [&](int to, const std::byte* from) {
      copy_passing_piece(address + to, from, passing_policy());
    });
  };
  Cursor cursor = start_of(begin);
  // Closes one group of copies, which may be empty.
  const auto fill = [&](int slot, bool needs_weights) {
    if (has_work(cursor)) {
      if (needs_weights) load_weights(cursor, slot);
      const int bytes = bytes_inside(cursor.column + swizzled_piece(lane) * 8, columns);
      const uint16_t* from = cursor.inputs + cursor.column;
      const uint32_t to = ring_address + slot + R::kInputsAt + lane * 16;
      if (lane / 8 < tokens) copy_piece(to, from, bytes);
      if (lane / 8 + 4 < tokens) copy_piece(to + 4 * kInputRowBytes, from + 4 * product.in.pitch, bytes);
    }
    close_copy_group();
    advance(cursor);
  };

  Cursor scout = cursor;
#pragma unroll 1
  for (int i = 0; i < kDepth; ++i, advance(scout)) {
#if __CUDA_ARCH__ >= 900
    // The loads of the small kernels that still run would queue up behind a whole ring of copies.
    if (!product.follows_product) wait_for_all_copies();
#endif
    if (has_work(scout)) load_weights(scout, i * R::kSlotBytes);
  }
  wait_for_inputs();
#pragma unroll 1
  for (int i = 0; i < kDepth; ++i) fill(i * R::kSlotBytes, false);
  zero_absent_pairs(product, jobs);

  const bool has_f16_scales = product.matrix.format.scale == Element::f16;
  // At the end of a pass, this warp finishes one octet, or two if they are a gate and its other half.
  const int octet = product.gated ? 2 * warp : warp;
  for (int index = begin, slot = 0;;) {
    const Pass pass = pass_at(index);
    float row_scale = 0, second_scale = 0;
    if (octet < kOctets) {
      const float* scales = product.matrix.row_scales + pass.matrix_row + warp * 8 + lane / 4;
      row_scale = scales[0];
      if (product.gated) second_scale = scales[product.rows / 2];
    }

    float sums[pieces(kOctets, 2)][4] = {};
    const auto refill = [&] {
      fill(slot, true);
      slot = slot == R::kBytes - R::kSlotBytes ? 0 : slot + R::kSlotBytes;
    };
    for (int column = warp * kChunk;; refill()) {
      wait_for_copies<kDepth - 1>();
      __syncwarp();
      if (column < columns) {
        const std::byte *codes = own_ring + slot, *scales = codes + R::kScalesAt;
        uint32_t inputs[8];  // Absent tokens hold junk, which stays in their own sums.
        read_bf16_octet(codes + R::kInputsAt, lane, inputs);
        if constexpr (T::kIsBoosted) boost(inputs);
        const float2 input_sums = sum_inputs<kCodec, true>(inputs);
        const auto fragment = [&](int i) {
          if (i == kOctets) return Fragment{};
          return read_fragment<kCodec>(codes + i * T::kCodeBytes, scales + i * T::kScaleBytes, lane, has_f16_scales);
        };
#pragma unroll
        for (int i = 0; i < kOctets; i += 2)
          accumulate<kCodec>(sums[i / 2], fragment(i), fragment(i + 1), inputs, input_sums);
      }
      __syncwarp();
      if ((column += kStepColumns) >= division.steps * kStepColumns) break;
    }

    // The warps add up through the slot that they have just used, while the others go on loading.
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      reinterpret_cast<float2*>(own_ring + slot)[i * kLanes + lane] = {sums[i / 2][i % 2 * 2],
                                                                       sums[i / 2][i % 2 * 2 + 1]};
    }
    __syncthreads();
    if (const int token = lane % 4 * 2; octet < kOctets && token < tokens) {
      const auto total = [&](int i, float scale) {
        float2 sum{};
#pragma unroll
        for (int w = 0; w < kWarps; ++w) {
          const float2 part = reinterpret_cast<const float2*>(rings + w * R::kBytes + slot)[i * kLanes + lane];
          sum.x += part.x, sum.y += part.y;
        }
        return float2{sum.x * T::kGain * scale, sum.y * T::kGain * scale};
      };
      float2 value = total(octet, row_scale);
      if (product.gated) {
        const float2 second = total(octet + 1, second_scale);
        value = {silu(value.x) * second.x, silu(value.y) * second.y};
      }
      const int row = pass.first_row + warp * 8 + lane / 4;
      store_product(product, pass.item + token, row, value.x);
      if (token + 1 < tokens) store_product(product, token + 1, row, value.y);
    }
    if (++index == end) break;
    __syncthreads();
    refill();
  }
}

struct Variant {
  int octets, depth, slot_bytes;
  void (*launch)(const Queue&, const Product&, Division, int shared_bytes);
};

template <Codec kCodec, int kOctets, int kDepth>
constexpr Variant kVariant{kOctets, kDepth, Ring<kCodec, kOctets, kDepth>::kSlotBytes,
                           [](const Queue& queue, const Product& product, Division division, int shared_bytes) {
                             launch<stream<kCodec, kOctets, kDepth>>(queue, queue.multiprocessors, kWarps * kLanes,
                                                                     shared_bytes, product, division);
                           }};

// Their rings take at most 192 KiB, which leaves room for the small kernels on Hopper. The last fits any device.
template <Codec c>
constexpr auto variants() {
  if constexpr (c == Codec::bf16) {
    return std::array{kVariant<c, 1, 5>, kVariant<c, 2, 3>, kVariant<c, 3, 2>,
                      kVariant<c, 4, 2>, kVariant<c, 5, 2>, kVariant<c, 2, 2>};
  } else if constexpr (Traits<c>::kCodeBytes == 512) {
    return std::array{kVariant<c, 2, 5>, kVariant<c, 4, 3>, kVariant<c, 6, 2>, kVariant<c, 8, 2>, kVariant<c, 2, 2>};
  } else {
    return std::array{kVariant<c, 2, 6>, kVariant<c, 4, 4>,  kVariant<c, 5, 4>,
                      kVariant<c, 8, 3>, kVariant<c, 12, 2>, kVariant<c, 6, 2>};
  }
}

// The one that gives the busiest block the least to do.
template <size_t kCount>
Variant choose(const Queue& queue, const Product& product, const std::array<Variant, kCount>& all) {
  const Routing& routing = product.routing;
  const int jobs = routing.routes.data == nullptr
                       ? 1
                       : pieces(product.tokens * routing.chosen * routing.experts, routing.all_experts);
  const auto cost = [&](const Variant& variant) {
    const bool fits =
        kWarps * variant.depth * variant.slot_bytes + static_cast<int>(sizeof(Jobs)) <= queue.shared_bytes;
    if (!fits || (product.gated && variant.octets % 2 != 0)) return INT_MAX;
    const int passes = pieces(jobs * pieces(product.rows / 8, variant.octets), queue.multiprocessors);
    return passes * (variant.octets + 1);
  };
  return *std::min_element(all.begin(), all.end(),
                           [&](const Variant& a, const Variant& b) { return cost(a) < cost(b); });
}

}  // namespace

bool can_stream(const Product& product) {
  return product.tokens <= kStreamTokens && product.tokens * product.routing.chosen <= Jobs::kMost;
}

void stream_product(const Queue& queue, const Product& product) {
  with_codec(product.matrix.codec, [&](auto codec) {
    const Variant variant = choose(queue, product, variants<codec.value>());
    const Division division{pieces(product.rows / 8, variant.octets), pieces(product.matrix.columns, kWarps * kChunk)};
    // Asking for over half of the shared memory keeps two blocks from landing on one multiprocessor.
    variant.launch(queue, product, division,
                   std::max(kWarps * variant.depth * variant.slot_bytes, queue.shared_bytes / 2 + 1024));
  });
}

}  // namespace yoke::cuda
