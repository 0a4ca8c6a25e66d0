// Products with FP8 weights. A step is some runs of 16 columns, four vectors each. With group scales it is eight
// runs, after one vector that holds each row's FP32 scale or its four E8M0 scales.
#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/e4m3_formats.cpp"
#include <hwy/foreach_target.h>
// Every other Highway header must come after that one.
#include "backends/cpu/kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace yoke::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kRunColumns = 16;

template <WeightFormat kFormat>
struct Format : FixedStep<kFormat.group == 0 ? kRunColumns : 128, kFormat.group == 0 ? 4 : 33> {
  using Format::FixedStep::FixedStep;
  using Format::FixedStep::kColumns;
  using Format::FixedStep::kStepBytes;
  static constexpr size_t kScaleVectors = kFormat.group == 0 ? 0 : 1, kRuns = kColumns / kRunColumns;
  static constexpr Form kForm = Form::f32;
  // Group scales need a second sum for each token and panel.
  static constexpr size_t kTokens = kHas32Registers ? 6 : 4;
  static constexpr size_t panels(size_t tokens) { return tokens <= (kHas32Registers ? 3 : 1) ? 4 : 2; }

  static HWY_INLINE Floats scale_of_run(const std::byte* step, size_t run) {
    const Bytes scales = load_bytes(step);
    return kFormat.scale == Element::e8m0 ? e8m0_column(scales, run / 2) : hn::BitCast(kFloats, scales);
  }

  static void pack(const FormatKernels& /*format*/, const MatrixBlock& block, size_t row, size_t lane,
                   std::byte* panel) {
    const std::byte* codes = block.codes_of(row);
    for (size_t k = 0, columns = block.columns; k < columns; ++k) {
      const size_t vector = kScaleVectors + k % kColumns / 4;
      panel[k / kColumns * kStepBytes + vector * kVectorBytes + E4m3Columns::byte_of(lane, k % 4)] = codes[k];
    }
    const std::byte* scales = block.scales_of(row);  // Four bytes for each step, of either kind.
    for (size_t i = 0, count = kFormat.scale_bytes(block.columns); i < count; ++i) {
      panel[i / 4 * kStepBytes + lane * 4 + i % 4] = scales[i];
    }
  }

  // Calls store(first, second) with each pair of columns.
  template <class Store>
  static HWY_INLINE void for_each_pair(const std::byte* panel, size_t steps, const Store& store) {
    for (; steps != 0; --steps, panel += kStepBytes) {
      for (size_t quad = 0; quad < kColumns / 4; ++quad) {
        E4m3Columns columns;
        columns.set(load_bytes(panel + (kScaleVectors + quad) * kVectorBytes));
        const auto get = [&](size_t k) HWY_ATTR {
          return kScaleVectors == 0 ? columns.get(k) : hn::Mul(columns.get(k), scale_of_run(panel, quad / 4));
        };
        UNROLLED(pair, 2) store(get(2 * pair), get(2 * pair + 1));
      }
    }
  }

  static void expand_to_f32(const FormatKernels& /*format*/, const std::byte* panel, size_t steps,
                            std::byte* expanded) {
    auto* out = reinterpret_cast<float*>(expanded);
    for_each_pair(panel, steps, [&](Floats first, Floats second) HWY_ATTR {
      hn::Store(first, kFloats, out);
      hn::Store(second, kFloats, out + kLanes);
      out += 2 * kLanes;
    });
  }

  static void expand_to_bf16(const FormatKernels& /*format*/, const std::byte* panel, size_t steps,
                             std::byte* expanded) {
    constexpr hn::ScalableTag<uint32_t> kWords;
    auto* out = reinterpret_cast<uint32_t*>(expanded);
    for_each_pair(panel, steps, [&](Floats first, Floats second) HWY_ATTR {  // Their low halves are zero.
      hn::Store(hn::Or(hn::ShiftRight<16>(hn::BitCast(kWords, first)), hn::BitCast(kWords, second)), kWords, out);
      out += kLanes;
    });
  }

  template <size_t P, size_t T>
  static HWY_INLINE void add_run(const Cursor& at, size_t run, Floats (&sums)[T][P]) {
    at.prefetch<P, 4>(kScaleVectors + 4 * run);
    E4m3Columns columns[4][P];
    UNROLLED(quad, 4)
      UNROLLED(p, P) columns[quad][p].set(at.vector(p, kScaleVectors + 4 * run + quad));
    // One token's four sums would each wait for its own last addition, so its odd columns get four more.
    Floats odd_sums[P];
    UNROLLED(p, P) odd_sums[p] = hn::Zero(kFloats);
    ROLLED(quad, 4)
      UNROLLED(k, 4)
        UNROLLED(t, T)
          UNROLLED(p, P) {
            const Floats activation = hn::Set(kFloats, at.token<float>(t)[run * kRunColumns + 4 * quad + k]);
            Floats& sum = T == 1 && k % 2 == 1 ? odd_sums[p] : sums[t][p];
            sum = hn::MulAdd(columns[quad][p].get(k), activation, sum);
          }
    if constexpr (T == 1) UNROLLED(p, P) sums[0][p] = hn::Add(sums[0][p], odd_sums[p]);
  }

  template <size_t P, size_t T>
  static HWY_INLINE void run(const Cursor& at, Floats (&sums)[T][P]) {
    if constexpr (kScaleVectors == 0) {
      add_run(at, 0, sums);
    } else {
      constexpr size_t kGroupRuns = kFormat.group / kRunColumns;
      at.prefetch<P, 1>(0);
      ROLLED(group, kRuns / kGroupRuns) {
        Floats dots[T][P];
        UNROLLED(t, T)
          UNROLLED(p, P) dots[t][p] = hn::Zero(kFloats);
        ROLLED(i, kGroupRuns) add_run(at, group * kGroupRuns + i, dots);
        UNROLLED(t, T)
          UNROLLED(p, P) {
            sums[t][p] = hn::MulAdd(dots[t][p], scale_of_run(at.panel(p), group * kGroupRuns), sums[t][p]);
          }
      }
    }
  }

  static constexpr FormatKernels kernels() {
    return {.stored = kFormat,
            .step_columns = kColumns,
            .step_bytes = kStepBytes,
            .unit = E4m3Columns::kUnit,
            .pack = pack,
            .expand_to_f32 = expand_to_f32,
            .expand_to_bf16 = kFormat.scale == Element::f32 ? nullptr : expand_to_bf16,
            .exact = make_product<Format>(),
            .exact_up_to_tokens = 2 * kTokens};
  }
};

}  // namespace

const FormatKernels* e4m3_format_kernels(const WeightFormat& format) {
  static constexpr std::array kFormats = {Format<kFp8>::kernels(), Format<kBlockFp8>::kernels(),
                                          Format<kMxfp8>::kernels()};
  return find_format(kFormats, format);
}

}  // namespace yoke::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
