// The limits of this machine, as a line of JSON: read bandwidth and arithmetic. It measures at once, and again for each
// line of its input. Usage: yoke_ceilings THREADS
#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/ceilings.cpp"
#include <hwy/foreach_target.h>
// Every other Highway header must come after that one.
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/kernels/simd-inl.h"
#include "backends/cpu/thread_pool.h"
#include "base/clock.h"
#include "base/platform.h"

HWY_BEFORE_NAMESPACE();
namespace yoke::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kReadBytes = size_t{1} << 30;

// Stops the compiler from dropping or simplifying the work that gave `value`.
void keep(float value) { [[maybe_unused]] volatile const float sink = value; }

// The median time of each work, over rounds that take them in turn so that drift favours none.
std::vector<double> median_seconds(ThreadPool& pool, const std::vector<ThreadPool::Work>& works) {
  constexpr size_t kTrials = 3;
  std::vector<std::array<double, kTrials>> times(works.size());
  for (size_t i = 0; i < kTrials * works.size(); ++i) {
    const Clock::time_point start = Clock::now();
    pool.run(works[i % works.size()]);
    times[i % works.size()][i / works.size()] = seconds_since(start);
  }
  std::vector<double> medians;
  for (auto& trials : times) {
    std::ranges::sort(trials);
    medians.push_back(trials[kTrials / 2]);
  }
  return medians;
}

template <size_t kStreams, size_t kAhead>
void read_streams(const std::byte* data, size_t bytes) {
  // Odd, so that the streams fall in different cache sets.
  const size_t run = ((bytes / kStreams / kCacheLine - 1) | 1) * kCacheLine;
  Bytes sum = hn::Zero(kBytes);
  for (const std::byte* line = data; line < data + run; line += kCacheLine) {
    UNROLLED(stream, kStreams) {
      if (kAhead != 0) hwy::Prefetch(line + stream * run + kAhead);
      UNROLLED(i, kCacheLine / kVectorBytes)
        sum = hn::Xor(sum, load_bytes(line + stream * run + i * kVectorBytes));
    }
  }
  keep(hn::GetLane(sum));
}

// The best of several ways to read, in bytes a second.
double read_bandwidth(ThreadPool& pool, const Mapping& memory, size_t part) {
  std::vector<ThreadPool::Work> ways;
  for (const auto read : {read_streams<2, 2048>, read_streams<4, 0>, read_streams<4, 1024>, read_streams<8, 0>}) {
    ways.emplace_back([&, read](size_t thread) { read(memory.data() + thread * part, part); });
  }
  return static_cast<double>(part * pool.size()) / std::ranges::min(median_seconds(pool, ways));
}

constexpr size_t kChains = kHas32Registers ? 24 : 12, kRounds = 1 << 21;

// Independent chains of one instruction, in registers.
template <bool kBf16Dot>
void multiply_chains(size_t thread) {
  const Floats factor = hn::Set(kFloats, 1e-3F / static_cast<float>(thread + 1));
  Floats sums[kChains];
  UNROLLED(i, kChains) sums[i] = hn::Set(kFloats, static_cast<float>(i));
  Floats unused = factor;
  for (size_t round = 0; round < kRounds; ++round) {
    UNROLLED(i, kChains) {
      const auto pairs = hn::BitCast(kBrains, factor);
      sums[i] = kBf16Dot ? hn::ReorderWidenMulAccumulate(kFloats, pairs, pairs, sums[i], unused)
                         : hn::MulAdd(sums[i], factor, factor);
    }
  }
  UNROLLED(i, kChains) keep(hn::GetLane(sums[i]));
}

void print_limits(ThreadPool* pool, const Mapping& memory, size_t part) {
  const auto fma_flops = static_cast<double>(2 * kLanes * kChains * kRounds * pool->size());
  const double fma = fma_flops / median_seconds(*pool, {multiply_chains<false>})[0];
  const double dot = HWY_NATIVE_DOT_BF16 ? 2 * fma_flops / median_seconds(*pool, {multiply_chains<true>})[0] : 0;
  fmt::print(R"({{"read_bytes_per_s": {:.4g}, "fma_flops": {:.4g}, "bf16_dot_flops": {:.4g}}})"
             "\n",
             read_bandwidth(*pool, memory, part), fma, dot);
  std::fflush(stdout);
}

void measure(ThreadPool* pool) {
  const Mapping memory(kReadBytes);
  const size_t part = kReadBytes / pool->size() / kCacheLine * kCacheLine;
  pool->run([&](size_t thread) { std::memset(memory.data() + thread * part, 1, part); });
  for (int input = '\n'; input != EOF; input = std::getchar()) {
    if (input == '\n') print_limits(pool, memory, part);
  }
}

}  // namespace
}  // namespace yoke::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace yoke::cpu {
namespace {

HWY_EXPORT(measure);

// With the instruction set that the back end uses, on threads pinned as it pins them.
void measure_ceilings(size_t threads) {
  hwy::SetSupportedTargetsForTest(kernels_for(default_cpu_instruction_set()).highway_target);
  std::vector<int> cores = available_processors().ids;
  cores.resize(cores.size() >= threads ? threads : 0);
  ThreadPool pool(threads, cores);
  HWY_DYNAMIC_DISPATCH(measure)(&pool);
}

}  // namespace
}  // namespace yoke::cpu

int main(int argc, char** argv) {
  const long threads = argc == 2 ? std::strtol(argv[1], nullptr, 10) : 0;
  if (threads < 1) return fmt::print(stderr, "usage: yoke_ceilings THREADS\n"), 2;
  yoke::cpu::measure_ceilings(threads);
}
#endif
