// Chains for the few rows of a decode step, where only latency counts. A thread has four columns. It works out every
// address and fetches its gains while the kernels before it run, and then needs one round of loads and one of sums.
#include <algorithm>
#include <array>
#include <bit>
#include <span>

#include "backends/cuda/kernels/barrier.cuh"
#include "backends/cuda/kernels/chain.h"

namespace yoke::cuda {
namespace {

constexpr int kWarpColumns = 4 * kLanes, kCluster = 8, kMostCombined = 8;
constexpr int kMostThreads = 384;  // That fit beside a streaming product.
using Source = Chain::Source;

// The threads that share a span are some lanes of a warp, a block, or a cluster of blocks.
struct Teams {
  int spans[Chains::kMost];   // In columns.
  int shifts[Chains::kMost];  // A team has 2^shift lanes or, if this is negative, whole blocks.
};

struct alignas(16) Four {
  float at[4];

  template <class Formula>
  __device__ static Four of(Formula formula) {
    return {formula(0), formula(1), formula(2), formula(3)};
  }
  __device__ Four operator*(const Four& other) const {
    return of([&](int i) { return __fmul_rn(at[i], other.at[i]); });
  }
  __device__ Four operator*(float factor) const { return *this * Four{factor, factor, factor, factor}; }
  __device__ Four operator+(const Four& other) const {
    return of([&](int i) { return at[i] + other.at[i]; });
  }
  __device__ float dot(const Four& other) const {
    return at[0] * other.at[0] + at[1] * other.at[1] + (at[2] * other.at[2] + at[3] * other.at[3]);
  }
};

// A thread's four columns of a View. Reading and writing take no branch.
class Port {
 public:
  __device__ Port(const View& view, size_t index, bool exists)
      : address_(reinterpret_cast<uint64_t>(view.data) + index * (view.narrow ? 2 : 4)),
        bytes_(!exists || view.data == nullptr ? 0
               : view.narrow                   ? 8
                                               : 16) {
    address_ = settled(address_), bytes_ = settled(bytes_);
  }

  // Each form has registers of its own, or the second load would wait for the first.
  struct Fetched {
    uint2 narrow;
    Four wide;

    __device__ Four values() const {
      return wide + Four{low_of(narrow.x), high_of(narrow.x), low_of(narrow.y), high_of(narrow.y)};
    }
  };
  // Without a View it gives zeros.
  __device__ Fetched fetch() const {
    Fetched got{};
    auto& [a, b, c, d] = got.wide.at;
    asm volatile(
        "{ .reg .pred narrow, wide; setp.eq.s32 narrow, %7, 8; setp.eq.s32 wide, %7, 16;"
        "@narrow ld.global.v2.b32 {%0, %1}, [%6]; @wide ld.global.v4.f32 {%2, %3, %4, %5}, [%6]; }"
        : "+r"(got.narrow.x), "+r"(got.narrow.y), "+f"(a), "+f"(b), "+f"(c), "+f"(d)
        : "l"(address_), "r"(bytes_)
        : "memory");
    return got;
  }

  // Of a View that is not narrow, so many columns further on.
  __device__ Four fetch_wide(int offset) const {
    Four got{};
    auto& [a, b, c, d] = got.at;
    asm volatile("{ .reg .pred wide; setp.eq.s32 wide, %5, 16; @wide ld.global.v4.f32 {%0, %1, %2, %3}, [%4]; }"
                 : "+f"(a), "+f"(b), "+f"(c), "+f"(d)
                 : "l"(address_ + 4 * offset), "r"(bytes_)
                 : "memory");
    return got;
  }

  __device__ void write(const Four& four) const {
    const auto& [a, b, c, d] = four.at;
    asm volatile(
        "{ .reg .pred narrow, wide; setp.eq.s32 narrow, %1, 8; setp.eq.s32 wide, %1, 16;"
        "@narrow st.global.v2.b32 [%0], {%2, %3}; @wide st.global.v4.f32 [%0], {%4, %5, %6, %7}; }" ::"l"(address_),
        "r"(bytes_), "r"(pair_of(a, b)), "r"(pair_of(c, d)), "f"(a), "f"(b), "f"(c), "f"(d)
        : "memory");
  }

 private:
  uint64_t address_;
  int bytes_;
};

// Where a thread works.
struct Member {
  int shift, in_span, column;
  bool exists;

  __device__ Member(const Chain& chain, const Teams& teams, bool is_clustered) : shift(teams.shifts[blockIdx.z]) {
    const int span = teams.spans[blockIdx.z], thread = blockIdx.y * blockDim.x + threadIdx.x;
    const int team = shift >= 0 ? thread >> shift : is_clustered ? blockIdx.y / kCluster : blockIdx.y;
    in_span = 4 * (thread - (shift >= 0 ? team << shift : team * blockDim.x * (is_clustered ? kCluster : 1)));
    column = team * span + in_span;
    exists = in_span < span && column < chain.width;
  }

  __device__ Port port(const View& view) const { return {view, index_of(view, blockIdx.x, column), exists}; }
  __device__ Four gains(const float* gain, int index) const {
    return gain != nullptr && exists ? *reinterpret_cast<const Four*>(gain + index) : Four{1, 1, 1, 1};
  }
};

// Adds up four values over a team. In a cluster each warp sends its sums to every block, where a barrier counts their
// bytes, which is quicker than one that also orders memory.
// Each is used once, and those of one kernel differ in kIndex.
template <bool kIsClustered, int kIndex = 0>
class TeamSum {
 public:
  __device__ explicit TeamSum(int shift) : shift_(shift), count_(blockDim.x / kLanes * (kIsClustered ? kCluster : 1)) {
#if __CUDA_ARCH__ >= 900
    if constexpr (kIsClustered) {
      if (threadIdx.x == 0) barrier().init(1), barrier().arrive_expecting(count_ * sizeof(Four));
      publish_barriers();
      const auto in_block_of_lane = [](uint32_t address) {
        asm volatile("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(threadIdx.x % kCluster));
        return address;
      };
      to_ = in_block_of_lane(shared_address(parts() + (blockIdx.y % kCluster * blockDim.x + threadIdx.x) / kLanes));
      to_barrier_ = in_block_of_lane(barrier().address);
      asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
    }
#endif
  }

  __device__ Four operator()(Four own) const { return collect(post(own)); }

  // Returns the sum over this warp's part of the team.
  __device__ Four post(Four own) const {
    [[maybe_unused]] const int lane = threadIdx.x % kLanes;
    own = over_lanes(own, kIsClustered || shift_ < 0 ? 5 : shift_);
    if constexpr (kIsClustered) {
#if __CUDA_ARCH__ >= 900
      if (lane < kCluster) {
        asm volatile(
            "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(
                to_),
            "r"(to_barrier_), "f"(own.at[0]), "f"(own.at[1]), "f"(own.at[2]), "f"(own.at[3])
            : "memory");
      }
#endif
    }
    return own;
  }

  __device__ Four collect(Four own) const {
    const int lane = threadIdx.x % kLanes;
    if constexpr (kIsClustered) {
      barrier().await();
    } else {
      if (shift_ >= 0) return own;
      if (lane == 0) parts()[threadIdx.x / kLanes] = own;
      __syncthreads();
    }
    own = {};
#pragma unroll
    for (int i = 0; i < (kIsClustered ? kMostParts : kLanes); i += kLanes) {
      if (i + lane < count_) own = own + parts()[i + lane];
    }
    return over_lanes(own, 5);
  }

 private:
  static constexpr int kMostParts = kCluster * kMostThreads / kLanes;

  __device__ static Four* parts() {
    __shared__ Four all[kMostParts];
    return all;
  }
  __device__ static Barrier barrier() {
    __shared__ uint64_t word;
    return barrier_at(&word);
  }
  __device__ static Four over_lanes(Four four, int levels) {
#pragma unroll
    for (int level = 0; level < 5; ++level) {
      const Four other = Four::of([&](int i) { return __shfl_xor_sync(kWholeWarp, four.at[i], 1 << level); });
      if (level < levels) four = four + other;
    }
    return four;
  }

  int shift_, count_;
  uint32_t to_ = 0, to_barrier_ = 0;
};

// Turns a sum of squares into the norm's factor, which is 1 if it is not used.
struct NormFactor {
  float per_square, epsilon, scale;

  __device__ NormFactor(const Chain::Norm& norm, int span)
      : per_square(norm.is_used ? 1 / static_cast<float>(span) : 0),
        epsilon(norm.epsilon),
        scale(norm.is_used ? norm.scale : 1) {
    per_square = settled(per_square), epsilon = settled(epsilon), scale = settled(scale);
  }
  __device__ float operator()(float squares) const {
    return scale * (per_square != 0 ? rsqrtf(squares * per_square + epsilon) : 1);
  }
};

__device__ inline Four combination(const Port& parts, const float* weights, int count, int width) {
  constexpr int kAtOnce = 8;
  Four total{};
#pragma unroll 1
  for (int first = 0; first < count; first += kAtOnce) {
    Four each[kAtOnce];
    float factors[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int slot = min(first + i, count - 1);
      each[i] = parts.fetch_wide(slot * width), factors[i] = weights[slot];
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i < count) total = Four::of([&](int j) { return fmaf(factors[i], each[i].at[j], total.at[j]); });
    }
  }
  return total;
}

__device__ inline Port source_of(const Chain& c, const Member& m, const TokenRow& token) {
  const int row = c.source == Source::pick ? token.picked : blockIdx.x;
  return {c.in, index_of(c.in, row, c.source == Source::repeat ? m.column % c.period : m.column), m.exists};
}

// Chains of the residual stream and of a mixer's output. The grid is (rows, blocks for a row, chains).
//
// With a factor f from the first norm, the second one sees f * scaled + added. Its sum of squares is a polynomial in f,
// so one round of sums serves both.
template <bool kIsClustered, bool kCombines>
__global__ __maxnreg__(kCombines ? 96 : 72) void mix(const __grid_constant__ Chains all,
                                                     const __grid_constant__ Teams teams) {
  let_next_kernel_begin();
  const Chain& c = all.chains[blockIdx.z];
  const Member m(c, teams, kIsClustered);
  const Four first_gain = m.gains(c.first_norm.gain, m.in_span), second_gain = m.gains(c.second_norm.gain, m.in_span);
  const Four own_gain = m.gains(c.own_gain, m.column), other_gain = m.gains(c.other_gain, m.column);
  const Port in = source_of(c, m, all.tokens[blockIdx.x]), mixed_with = m.port(c.mixed_with), gate = m.port(c.gate);
  const Port after_norm = m.port(c.after_norm), after_mix = m.port(c.after_mix);
  const Port outs[2] = {m.port(c.outs[0]), m.port(c.outs[1])};
  const NormFactor first_norm(c.first_norm, c.span), second_norm(c.second_norm, c.span);
  const float* weights = static_cast<const float*>(c.routes.data) + index_of(c.routes, blockIdx.x, c.period);
  const bool has_first_norm = settled(c.first_norm.is_used), has_norm = settled(c.span != 0);
  const bool first_gain_counts = settled(c.first_norm.gain_first), has_gate = settled(c.gate.data != nullptr);
  const bool gate_is_silu = settled(c.gate_is_silu);
  const TeamSum<kIsClustered> sum(m.shift);
  wait_for_previous_kernel();

  const Port::Fetched other = mixed_with.fetch(), gates = gate.fetch();
  const Four loaded = kCombines ? combination(in, weights, c.period, c.width) : in.fetch().values();
  const Four gained = loaded * first_gain, counted = first_gain_counts ? gained : loaded;
  // Without a first norm the terms are added first, so that their cancelling costs no accuracy.
  const Four product = gained * own_gain, scaled = has_first_norm ? product : Four{};
  const Four added = other.values() * other_gain + (has_first_norm ? Four{} : product);
  Four sums{counted.dot(counted), scaled.dot(scaled), 2 * scaled.dot(added), added.dot(added)};
  if (has_norm) sums = sum(sums);
  const float factor = first_norm(sums.at[0]);
  const Four mixed = Four::of([&](int i) { return fmaf(scaled.at[i], factor, added.at[i]); });
  Four held = mixed * second_gain * second_norm(fmaxf((sums.at[1] * factor + sums.at[2]) * factor + sums.at[3], 0));
  if (has_gate) {
    const Four by = gates.values();
    held = held * Four::of([&](int i) { return sigmoid(by.at[i]) * (gate_is_silu ? by.at[i] : 1); });
  }
  outs[0].write(held), outs[1].write(held);
  after_mix.write(mixed), after_norm.write(gained * factor);
}

// Chains of queries, keys and values. A column's partner in the rotation is loaded along with it.
__global__ __maxnreg__(72) void rotate(const __grid_constant__ Chains all, const __grid_constant__ Teams teams) {
  let_next_kernel_begin();
  const Chain& c = all.chains[blockIdx.z];
  const Member m(c, teams, false);
  const TokenRow token = all.tokens[blockIdx.x];
  const int pairs = c.rotated_pairs, to_partner = m.in_span < pairs ? pairs : -pairs;
  const Four gain = m.gains(c.first_norm.gain, m.in_span),
             partner_gain = m.gains(c.first_norm.gain, m.in_span + to_partner);
  const Port in = m.port(c.in), partner(c.in, index_of(c.in, blockIdx.x, m.column + to_partner), m.exists);
  const Port turns(c.turns, index_of(c.turns, blockIdx.x, m.in_span), m.exists);
  const Port outs[2] = {m.port(c.outs[0]), m.port(c.outs[1])};
  View page{.narrow = all.cache.narrow};
  if (c.append != Chain::Append::nothing) {
    page.data = keys_at(all.cache, token.sequence, 0, token.position) +
                (c.append == Chain::Append::values ? values_offset(all.cache) : 0);
  }
  const int head_dim = max(all.cache.head_dim, 1);
  const Port cached(page, m.column + m.column / head_dim * (kPageKeys - 1) * head_dim, m.exists);
  NormFactor norm(c.first_norm, c.span);
  if (c.growth_period != 0) {
    const int periods = token.position / c.growth_period;
    norm.scale *= 1 + c.growth * logf(static_cast<float>(1 + periods));
  }
  const bool has_norm = settled(c.first_norm.is_used), has_turns = settled(c.turns.data != nullptr);
  const bool is_adjacent = settled(pairs == 0);
  const int span = c.span;
  const TeamSum<false> sum(m.shift);
  wait_for_previous_kernel();

  const Port::Fetched own = in.fetch(), partners = partner.fetch();
  const Four own_factors = turns.fetch_wide(0), partner_factors = turns.fetch_wide(span);
  const Four loaded = own.values(), other = partners.values() * partner_gain;
  Four held = loaded * gain;
  if (has_turns) {
    held = held * own_factors +
           Four::of([&](int i) { return is_adjacent ? other.at[i ^ 1] : other.at[i]; }) * partner_factors;
  }
  held = held * norm(has_norm ? sum({loaded.dot(loaded)}).at[0] : 0);
  outs[0].write(held), outs[1].write(held), cached.write(held);
}

// The grid is (rows, kCluster).
__global__ __maxnreg__(96) void combine_after_norms(const __grid_constant__ NormedCombination c) {
  let_next_kernel_begin();
  const int column = 4 * (blockIdx.y * blockDim.x + threadIdx.x);
  const bool exists = column < c.width;
  const auto port = [&](const View& view) { return Port(view, index_of(view, blockIdx.x, column), exists); };
  const Port in = port(c.in), outs[2] = {port(c.outs[0]), port(c.outs[1])};
  const Four ones{1, 1, 1, 1};
  const Four gain = c.norm.gain != nullptr && exists ? *reinterpret_cast<const Four*>(c.norm.gain + column) : ones;
  const Four early_gain = c.norm.gain_first ? gain : ones, late_gain = c.norm.gain_first ? ones : gain;
  const float* weights = settled(static_cast<const float*>(c.routes.data) + index_of(c.routes, blockIdx.x, c.chosen));
  const NormFactor norm(c.norm, c.width);
  const TeamSum<true, 0> first_sums(-1);
  const TeamSum<true, 1> second_sums(-1);
  wait_for_previous_kernel();

  Four each[kMostCombined], squares[2];
  float factors[kMostCombined];
#pragma unroll
  for (int i = 0; i < kMostCombined; ++i) {
    const int slot = min(i, c.chosen - 1);
    each[i] = in.fetch_wide(slot * c.width), factors[i] = weights[slot];
  }
#pragma unroll
  for (int i = 0; i < kMostCombined; ++i) {
    each[i] = each[i] * early_gain;
    squares[i / 4].at[i % 4] = each[i].dot(each[i]);
  }
  first_sums.post(squares[0]), second_sums.post(squares[1]);
  squares[0] = first_sums.collect({}), squares[1] = second_sums.collect({});
  Four total{};
#pragma unroll
  for (int i = 0; i < kMostCombined; ++i) {
    if (i < c.chosen) total = total + each[i] * (factors[i] * norm(squares[i / 4].at[i % 4]));
  }
  outs[0].write(total * late_gain), outs[1].write(total * late_gain);
}

bool suits_mix(const Chain& c) {
  return c.turns.data == nullptr && c.growth_period == 0 && c.append == Chain::Append::nothing && c.cap == 0 &&
         !c.gate_is_one_value && !c.second_norm.gain_first;
}

bool suits_rotate(const Chain& c) {
  return c.source == Source::load && c.rotated_pairs % 4 == 0 && !c.first_norm.gain_first && !c.second_norm.is_used &&
         c.cap == 0 && std::ranges::count(std::array{c.after_norm, c.mixed_with, c.gate}, nullptr, &View::data) == 3;
}

}  // namespace

bool can_combine_normed(const Queue& queue, const NormedCombination& combination, int rows) {
  constexpr int kWidest = 4 * 256 * kCluster;  // Whose registers fit beside a streaming product's.
  return queue.overlaps && rows <= kShortTokens && combination.chosen <= kMostCombined && combination.width % 4 == 0 &&
         combination.width <= kWidest;
}

void combine_normed(const Queue& queue, const NormedCombination& combination, int rows) {
  const int threads = pieces(combination.width, kCluster * kWarpColumns) * kLanes;
  launch_in_clusters<combine_after_norms>(queue, dim3(rows, kCluster), dim3(1, kCluster), threads, 0, combination);
}

bool run_brief_chains(const Queue& queue, const Chains& all, int rows) {
  const std::span chains(all.chains, all.count);
  const int widest = std::ranges::max(chains, {}, &Chain::span).span;
  const auto combining = std::ranges::count(chains, Source::combine, &Chain::source);
  const bool mixes = std::ranges::all_of(chains, suits_mix) && (combining == 0 || combining == all.count);
  const int cluster = widest > 4 * kMostThreads ? kCluster : 1;
  if (!mixes && !std::ranges::all_of(chains, suits_rotate)) return false;
  if (cluster > 1 && !(mixes && queue.overlaps && all.count == 1 && widest <= 4 * kMostThreads * kCluster))
    return false;

  const int threads = widest > kWarpColumns ? pieces(widest, cluster * kWarpColumns) * kLanes : 4 * kLanes;
  Teams teams{};
  dim3 blocks(rows, 0, all.count);
  for (int i = 0; i < all.count; ++i) {
    const int span = teams.spans[i] = chains[i].span != 0 ? chains[i].span : kWarpColumns;
    const int spans = pieces(chains[i].width, span);
    const int shift = teams.shifts[i] = span > kWarpColumns ? -1 : static_cast<int>(std::bit_width(span / 4 - 1U));
    blocks.y = std::max<unsigned>(blocks.y, shift < 0 ? spans * cluster : pieces(spans << shift, threads));
  }
  const auto run = [&]<auto kKernel> {
    launch_in_clusters<kKernel>(queue, blocks, dim3(1, cluster), threads, 0, all, teams);
  };
  if (!mixes) {
    run.operator()<rotate>();
  } else if (combining != 0) {
    cluster > 1 ? run.operator()<mix<true, true>>() : run.operator()<mix<false, true>>();
  } else {
    cluster > 1 ? run.operator()<mix<true, false>>() : run.operator()<mix<false, false>>();
  }
  return true;
}

}  // namespace yoke::cuda
