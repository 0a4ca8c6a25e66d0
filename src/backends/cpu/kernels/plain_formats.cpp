// Products with FP32, FP16 and BF16 weights.
#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/plain_formats.cpp"
#include <hwy/foreach_target.h>
// Every other Highway header must come after that one.
#include "backends/cpu/kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace yoke::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kStepColumns = 8;

// In each of these, a lane holds kLaneBytes of one row before the next lane begins. The attention cache is written in
// the FP32 and BF16 layouts.
struct F32 {
  static constexpr size_t kElementBytes = 4, kLaneBytes = 4;
  static HWY_INLINE Floats column(const std::byte* step, size_t k) {
    return hn::BitCast(kFloats, load_bytes(step + k * kVectorBytes));
  }
};

struct F16 {
  static constexpr size_t kElementBytes = 2, kLaneBytes = 2;
  static HWY_INLINE Floats column(const std::byte* step, size_t k) {
    return load_halves<hwy::float16_t>(step + k * kVectorBytes / 2);
  }
};

struct Bf16 {  // Two adjacent columns share a lane: a shift or a mask widens either, and a dot product takes both.
  static constexpr size_t kElementBytes = 2, kLaneBytes = 4;
  static HWY_INLINE Floats column(const std::byte* step, size_t k) {
    const auto pair = hn::BitCast(kBrains, load_bytes(step + k / 2 * kVectorBytes));
    return k % 2 == 0 ? hn::PromoteEvenTo(kFloats, pair) : hn::PromoteOddTo(kFloats, pair);
  }
};

template <class Format>
void pack(const FormatKernels& /*format*/, const MatrixBlock& block, size_t row, size_t lane, std::byte* panel) {
  constexpr size_t kSize = Format::kLaneBytes;
  const std::byte* codes = block.codes_of(row);
  const size_t bytes = block.columns * Format::kElementBytes, whole = bytes / kSize;
  for (size_t i = 0; i < whole; ++i) std::memcpy(panel + (i * kLanes + lane) * kSize, codes + i * kSize, kSize);
  if (bytes % kSize != 0) std::memcpy(panel + (whole * kLanes + lane) * kSize, codes + whole * kSize, bytes % kSize);
}

template <class Format>
constexpr size_t kStepVectors = kStepColumns * Format::kElementBytes / 4;

template <class Format>
struct ExactStep : FixedStep<kStepColumns, kStepVectors<Format>>, FloatTileShape {
  using ExactStep::FixedStep::FixedStep;
  static constexpr Form kForm = Form::f32;

  template <size_t P, size_t T>
  static HWY_INLINE void run(const Cursor& at, Floats (&sums)[T][P]) {
    at.prefetch<P, kStepVectors<Format>>(0);
    UNROLLED(k, kStepColumns)
      UNROLLED(t, T)
        UNROLLED(p, P) {
          sums[t][p] = hn::MulAdd(Format::column(at.panel(p), k), hn::Set(kFloats, at.token<float>(t)[k]), sums[t][p]);
        }
  }
};

template <class Format>
void expand(const FormatKernels& /*format*/, const std::byte* panel, size_t steps, std::byte* expanded) {
  auto* out = reinterpret_cast<float*>(expanded);
  for (; steps != 0; --steps, panel += ExactStep<Format>::kStepBytes, out += kStepColumns * kLanes) {
    UNROLLED(k, kStepColumns) hn::Store(Format::column(panel, k), kFloats, out + k * kLanes);
  }
}

#if HWY_NATIVE_DOT_BF16
// Twice the arithmetic of an FMA in one instruction, on activations rounded to BF16.
struct Bf16DotStep : FixedStep<kStepColumns, kStepVectors<Bf16>>, FloatTileShape {
  using FixedStep::FixedStep;
  static constexpr Form kForm = Form::bf16;

  template <size_t P, size_t T>
  static HWY_INLINE void run(const Cursor& at, Floats (&sums)[T][P]) {
    at.prefetch<P, kStepVectors<Bf16>>(0);
    Floats unused = hn::Zero(kFloats);  // The native instruction keeps all in the first sum.
    UNROLLED(pair, kColumns / 2)
      UNROLLED(t, T)
        UNROLLED(p, P) {
          const auto activations = hn::BitCast(kBrains, broadcast_word(at.token<uint32_t>(t) + pair));
          sums[t][p] = hn::ReorderWidenMulAccumulate(kFloats, hn::BitCast(kBrains, at.vector(p, pair)), activations,
                                                     sums[t][p], unused);
        }
  }
};
#endif

template <class Format>
constexpr FormatKernels make_kernels(WeightFormat stored) {
  FormatKernels kernels{.stored = stored,
                        .step_columns = kStepColumns,
                        .step_bytes = ExactStep<Format>::kStepBytes,
                        .unit = 1,
                        .pack = pack<Format>,
                        .expand_to_f32 = expand<Format>,
                        .exact = make_product<ExactStep<Format>>(),
                        .exact_up_to_tokens = SIZE_MAX};
#if HWY_NATIVE_DOT_BF16
  if (stored == kBf16) {
    kernels.rounded = make_product<Bf16DotStep>();
    kernels.rounded_from_tokens = 3;  // With fewer, memory is the limit and rounding would buy nothing.
  }
#endif
  return kernels;
}

}  // namespace

const FormatKernels* plain_format_kernels(const WeightFormat& format) {
  static constexpr std::array kFormats = {make_kernels<F32>(kF32), make_kernels<F16>(kF16), make_kernels<Bf16>(kBf16)};
  return find_format(kFormats, format);
}

}  // namespace yoke::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
