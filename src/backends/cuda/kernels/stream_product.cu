// One block runs on each multiprocessor and owns a run of rows, which it takes in passes of a few octets. Its warps
// split the columns. Each has a private ring of asynchronous copies, so the inner loop has no block barrier, and the
// ring fills with weights while the kernels before this one still run.
#include <algorithm>
#include <cstdlib>

#include "backends/cuda/kernels/products.cuh"

namespace yoke::cuda {
namespace {

constexpr int kWarps = 16, kMostDepth = 6;
constexpr int kInputRowBytes = kChunk * 2;

constexpr int most_octets(Codec codec) { return codec == Codec::bf16 ? 4 : octet_bytes(codec).codes == 512 ? 8 : 12; }

// A slot of a ring is [octets][codes], [octets][scales], [tokens][kInputRowBytes].
struct Ring {
  int octets, scales_at, inputs_at, slot_bytes, depth;
  int early;  // Slots to fill before the previous kernel has ended.
  int ahead;  // Steps to fetch into the L2 cache after those.
};

// A job is the whole product or, with experts, one pair.
struct Jobs {
  static constexpr int kMost = 256;
  int count;
  int16_t pairs[kMost], experts[kMost];
};

// The passes of this block, over octets counted through all jobs.
struct Passes {
  int next, end, per_job, most, unit;
  int job, first, count;  // The current one. Its count is 0 after the last.

  __device__ Passes(const Product& product, int jobs, int most_in_pass)
      : per_job(product.rows / 8), most(most_in_pass), unit(product.gated ? 2 : 1) {
    const int units = jobs * per_job / unit, share = pieces(units, gridDim.x);
    next = min(units, share * static_cast<int>(blockIdx.x)) * unit;
    end = min(units * unit, next + share * unit);
    advance();
  }

  // What is left of the job is cut into nearly equal passes of whole operands.
  __device__ void advance() {
    job = next / per_job, first = next - job * per_job;
    const int left = min(end - next, per_job - first);
    count = left <= most ? left : pieces(left, 2 * pieces(left, most)) * 2;
    next += count;
  }
};

// Where a warp's next copies come from.
template <Codec kCodec, bool kRouted>
struct Cursor {
  Passes passes;
  int chunk;
  const std::byte* weights;
  const uint16_t* inputs;

  __device__ Cursor(const Product& product, const Jobs& jobs, const Passes& all) : passes(all) { aim(product, jobs); }

  __device__ void aim(const Product& product, const Jobs& jobs) {
    if (passes.count == 0) return;
    chunk = threadIdx.x / kLanes;
    const size_t row = (kRouted ? jobs.experts[passes.job] * product.rows : 0) + first_row_of(product, passes.first);
    weights = product.matrix.codes + row * product.matrix.pitch + chunk * OctetReader<kCodec>::kChunkBytes;
    const int token = kRouted ? input_row(product.routing, jobs.pairs[passes.job]) : threadIdx.x % kLanes / 8;
    inputs = static_cast<const uint16_t*>(product.in.data) + index_of(product.in, token, 0);
  }

  __device__ bool has_work(int chunks) const { return passes.count != 0 && chunk < chunks; }

  __device__ void step(const Product& product, const Jobs& jobs, int steps) {
    chunk += kWarps, weights += kWarps * OctetReader<kCodec>::kChunkBytes;
    if (chunk < steps * kWarps || passes.count == 0) return;
    passes.advance();
    aim(product, jobs);
  }
};

__device__ inline void wait_for_oldest_slot(int depth) {
  if (depth == 2) return wait_for_copies<1>();
  if (depth == 3) return wait_for_copies<2>();
  if (depth == 4) return wait_for_copies<3>();
  if (depth == 5) return wait_for_copies<4>();
  wait_for_copies<kMostDepth - 1>();
}

// Lists the pairs whose experts are held here. The second product gives the others zeros.
__device__ inline void find_jobs(const Product& product, Jobs& jobs) {
  const int pairs = product.tokens * product.routing.chosen, lane = threadIdx.x % kLanes;
  if (threadIdx.x < kLanes) {
    int count = 0;
    for (int first = 0; first < pairs; first += kLanes) {
      const int expert = first + lane < pairs ? expert_of(product.routing, first + lane) : -1;
      const unsigned held = __ballot_sync(kWholeWarp, expert >= 0);
      const int place = count + __popc(held & ((1U << lane) - 1));
      if (expert >= 0) jobs.pairs[place] = first + lane, jobs.experts[place] = expert;
      count += __popc(held);
    }
    if (lane == 0) jobs.count = count;
  } else if (product.routing.is_second) {
    const int rows = product.parts[0].rows, threads = (kWarps - 1) * kLanes;
    for (int i = blockIdx.x * threads + threadIdx.x - kLanes; i < pairs * rows; i += gridDim.x * threads) {
      if (expert_of(product.routing, i / rows) < 0) store_product(product, i / rows, i % rows, 0);
    }
  }
  __syncthreads();
}

// The limit on registers leaves room for the small kernel that comes next.
template <Codec kCodec, bool kRouted>
__global__ __maxnreg__(80) void stream(const __grid_constant__ Product product, const Ring ring) {
  using T = Traits<kCodec>;
  constexpr int kOctets = most_octets(kCodec);
  extern __shared__ __align__(128) std::byte rings[];
  __shared__ Jobs jobs;
  let_next_kernel_begin();
  if constexpr (kRouted) {
    wait_for_previous_kernel();
    find_jobs(product, jobs);
  }
  const int warp = threadIdx.x / kLanes, lane = threadIdx.x % kLanes, tokens = kRouted ? 1 : product.tokens;
  const int columns = product.matrix.columns, chunks = pieces(columns, kChunk), steps = pieces(chunks, kWarps);
  const int ring_bytes = ring.depth * ring.slot_bytes;
  std::byte* const own_ring = rings + warp * ring_bytes;
  const uint32_t ring_address = shared_address(own_ring);
  const OctetReader<kCodec> reader(product);
  Passes passes(product, kRouted ? jobs.count : 1, ring.octets);
  Cursor<kCodec, kRouted> cursor(product, jobs, passes);

  const auto load_weights = [&](const Cursor<kCodec, kRouted>& from, int slot) {
    reader.template read<kOctets>(from.weights, from.passes.count, ring.scales_at,
                                  [&](int to, const std::byte* source) { copy_piece(ring_address + slot + to, source); });
  };
  // Closes one group of copies, which is empty once the stream has ended.
  const auto fill = [&](int slot, bool has_weights) {
    if (cursor.has_work(chunks)) {
      if (!has_weights) load_weights(cursor, slot);
      const int column = cursor.chunk * kChunk + swizzled_piece(lane) * 8, bytes = bytes_inside(column, columns);
      const uint16_t* source = cursor.inputs + (bytes == 0 ? 0 : column);
      const uint32_t to = ring_address + slot + ring.inputs_at + lane * 16;
      if (lane / 8 < tokens) copy_piece(to, source, bytes);
      if (lane / 8 + 4 < tokens) copy_piece(to + 4 * kInputRowBytes, source + 4 * product.in.pitch, bytes);
    }
    close_copy_group();
    cursor.step(product, jobs, steps);
  };

  if constexpr (!kRouted) {
    Cursor<kCodec, kRouted> scout = cursor;
    for (int i = 0; i < ring.early + ring.ahead; ++i, scout.step(product, jobs, steps)) {
      if (!scout.has_work(chunks)) continue;
      if (i < ring.early) {
        load_weights(scout, i * ring.slot_bytes);
      } else {
        reader.template read<kOctets>(scout.weights, scout.passes.count, 0,
                                      [](int, const std::byte* source) { prefetch(source); });
      }
    }
    wait_for_previous_kernel();
  }
  for (int i = 0; i < ring.depth; ++i) fill(i * ring.slot_bytes, !kRouted && i < ring.early);

  const bool has_f16_scales = product.matrix.format.scale == Element::f16;
  for (int slot = 0; passes.count != 0; passes.advance()) {
    // At the end of the pass, this warp finishes one octet, or two if they are a gate and its other half.
    const int octet = warp * passes.unit;
    const int row = first_row_of(product, passes.first + octet) + lane / 4;
    float row_scale = 0, second_scale = 0;
    if (octet < passes.count) {
      const float* scales = product.matrix.row_scales + (kRouted ? jobs.experts[passes.job] * product.rows : 0) + row;
      row_scale = scales[0];
      if (product.gated) second_scale = scales[product.rows / 2];
    }

    float sums[kOctets / 2][4] = {};
    const auto refill = [&] {
      fill(slot, false);
      slot = slot + ring.slot_bytes == ring_bytes ? 0 : slot + ring.slot_bytes;
    };
    for (int chunk = warp;; refill()) {
      wait_for_oldest_slot(ring.depth);
      __syncwarp();
      if (chunk < chunks) {
        const std::byte *codes = own_ring + slot, *scales = codes + ring.scales_at;
        // Absent tokens repeat the first.
        uint32_t inputs[8];
        read_bf16_octet(codes + ring.inputs_at, lane / 4 < tokens ? lane : lane % 4, inputs);
        if constexpr (T::kIsBoosted) boost(inputs);
        const float2 input_sums = sum_inputs<kCodec, true>(inputs);
        const auto fragment = [&](int i) {
          return read_fragment<kCodec>(codes + i * T::kCodeBytes, scales + i * T::kScaleBytes, lane, has_f16_scales);
        };
#pragma unroll
        for (int i = 0; i < kOctets; i += 2) {
          if (i >= passes.count) continue;
          Fragment bottom{};
          if (i + 1 < passes.count) bottom = fragment(i + 1);
          accumulate<kCodec>(sums[i / 2], fragment(i), bottom, inputs, input_sums);
        }
      }
      __syncwarp();
      if ((chunk += kWarps) >= steps * kWarps) break;
    }

    // The warps add up through the slot that they have just used, while the others go on loading.
#pragma unroll
    for (int i = 0; i < kOctets; ++i) {
      const float2 two{sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]};
      if (i < passes.count) reinterpret_cast<float2*>(own_ring + slot)[i * kLanes + lane] = two;
    }
    __syncthreads();
    if (const int token = lane % 4 * 2; octet < passes.count && token < tokens) {
      const auto total = [&](int i, float scale) {
        float2 sum{};
#pragma unroll
        for (int w = 0; w < kWarps; ++w) {
          const float2 part = reinterpret_cast<const float2*>(rings + w * ring_bytes + slot)[i * kLanes + lane];
          sum.x += part.x, sum.y += part.y;
        }
        return float2{sum.x * T::kGain * scale, sum.y * T::kGain * scale};
      };
      float2 value = total(octet, row_scale);
      if (product.gated) {
        const float2 second = total(octet + 1, second_scale);
        value = {silu(value.x) * second.x, silu(value.y) * second.y};
      }
      store_product(product, kRouted ? jobs.pairs[passes.job] : token, row, value.x);
      if (token + 1 < tokens) store_product(product, token + 1, row, value.y);
    }
    if (passes.next == passes.end) break;
    __syncthreads();
    refill();
  }
}

int tuning(const char* name, int fallback) { const char* v = getenv(name); return v ? atoi(v) : fallback; }

Ring choose_ring(const Queue& queue, const Product& product) {
  const OctetBytes bytes = octet_bytes(product.matrix.codec);
  const bool is_routed = product.routing.routes.data != nullptr;
  // What is left over is for the small kernels that run beside this one.
  const int budget = std::min(tuning("T_RING", 176) * 1024, queue.shared_bytes - 2048) / kWarps;
  const int input_bytes = (is_routed ? 1 : product.tokens) * kInputRowBytes;
  const int unit = product.gated ? 2 : 1, share = pieces(product.rows / 8 / unit, queue.multiprocessors) * unit;
  const int fitting = (budget / 2 - input_bytes) / (bytes.codes + bytes.scales) / 2 * 2;
  const int most = std::min(most_octets(product.matrix.codec), std::max(fitting, 2));

  Ring ring{};
  ring.octets = is_routed ? most : share <= most ? share : pieces(share, 2 * pieces(share, most)) * 2;
  ring.scales_at = ring.octets * bytes.codes;
  ring.inputs_at = ring.scales_at + pieces(ring.octets * bytes.scales, 128) * 128;
  ring.slot_bytes = ring.inputs_at + input_bytes;
  ring.depth = std::clamp(budget / ring.slot_bytes, 2, kMostDepth);
  ring.early = std::min(ring.depth, tuning("T_EARLY", 9));
  ring.ahead = tuning("T_AHEAD", 0) * 1024 / (kWarps * ring.inputs_at);
  return ring;
}

}  // namespace

bool can_stream(const Product& product) {
  return product.tokens <= kStreamTokens && product.tokens * product.routing.chosen <= Jobs::kMost;
}

void stream_product(const Queue& queue, const Product& product) {
  const Ring ring = choose_ring(queue, product);
  // Asking for over half of the shared memory keeps two blocks from landing on one multiprocessor.
  const int shared = std::max(kWarps * ring.depth * ring.slot_bytes, queue.shared_bytes / 2 + 1024);
  with_codec(product.matrix.codec, [&](auto codec) {
    if (product.routing.routes.data != nullptr) {
      launch<stream<codec.value, true>>(queue, queue.multiprocessors, kWarps * kLanes, shared, product, ring);
    } else {
      launch<stream<codec.value, false>>(queue, queue.multiprocessors, kWarps * kLanes, shared, product, ring);
    }
  });
}

}  // namespace yoke::cuda
