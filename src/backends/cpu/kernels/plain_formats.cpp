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
    constexpr hn::Rebind<hwy::float16_t, decltype(kFloats)> kHalves;
    return hn::PromoteTo(kFloats, hn::Load(kHalves, reinterpret_cast<const hwy::float16_t*>(step) + k * kLanes));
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
void pack(const MatrixBlock& block, size_t row, size_t lane, std::byte* panel) {
  constexpr size_t kSize = Format::kLaneBytes;
  const std::byte* codes = block.codes_of(row);
  const size_t bytes = block.columns * Format::kElementBytes, whole = bytes / kSize;
  for (size_t i = 0; i < whole; ++i) std::memcpy(panel + (i * kLanes + lane) * kSize, codes + i * kSize, kSize);
  if (bytes % kSize != 0) std::memcpy(panel + (whole * kLanes + lane) * kSize, codes + whole * kSize, bytes % kSize);
}

template <class Format>
struct ExactStep : FloatTileShape {
  static constexpr Form kForm = Form::f32;
  static constexpr size_t kColumns = kStepColumns, kStepBytes = kColumns * kLanes * Format::kElementBytes;

  template <size_t P, size_t T>
  static HWY_INLINE void run(const Cursor& at, Floats (&sums)[T][P]) {
    UNROLLED(k, kColumns)
      UNROLLED(t, T)
        UNROLLED(p, P) {
          sums[t][p] = hn::MulAdd(Format::column(at.panel(p), k), hn::Set(kFloats, at.token<float>(t)[k]), sums[t][p]);
        }
  }
};

template <class Format>
void expand(const std::byte* panel, size_t steps, float* out) {
  for (; steps != 0; --steps, panel += ExactStep<Format>::kStepBytes, out += kStepColumns * kLanes) {
    UNROLLED(k, kStepColumns) hn::Store(Format::column(panel, k), kFloats, out + k * kLanes);
  }
}

#if HWY_NATIVE_DOT_BF16
// Twice the arithmetic of an FMA in one instruction, on activations rounded to BF16.
struct Bf16DotStep : FloatTileShape {
  static constexpr Form kForm = Form::bf16;
  static constexpr size_t kColumns = kStepColumns, kStepBytes = ExactStep<Bf16>::kStepBytes;

  template <size_t P, size_t T>
  static HWY_INLINE void run(const Cursor& at, Floats (&sums)[T][P]) {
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
constexpr Product kBf16Rounded = make_product<Bf16DotStep>();
#else
constexpr Product kBf16Rounded;
#endif

// With fewer tokens memory is the limit, so rounding would buy nothing.
constexpr size_t kRoundedFromTokens = 3;

template <class Format>
constexpr FormatKernels kKernels = {kStepColumns,
                                    ExactStep<Format>::kStepBytes,
                                    1,
                                    pack<Format>,
                                    expand<Format>,
                                    make_product<ExactStep<Format>>(),
                                    std::is_same_v<Format, Bf16> ? kBf16Rounded : Product(),
                                    kRoundedFromTokens};

}  // namespace

const FormatKernels* plain_format_kernels(const WeightFormat& format) {
  return format == kBf16 ? &kKernels<Bf16> : format == kF16 ? &kKernels<F16> : &kKernels<F32>;
}

}  // namespace yoke::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
