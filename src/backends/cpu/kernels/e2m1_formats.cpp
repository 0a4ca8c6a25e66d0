// Products with NVFP4 and MXFP4 weights. A step is four groups: one vector with each row's scales, then the codes.
#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/e2m1_formats.cpp"
#include <hwy/foreach_target.h>
// Every other Highway header must come after that one.
#include "backends/cpu/kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace yoke::cpu::HWY_NAMESPACE {
namespace {

// Both kinds of scales: where a row's four lie in the vector, and how they widen.
struct Nvfp4Scales : E4m3Columns {
  static constexpr WeightFormat kFormat = kNvfp4;
};

struct Mxfp4Scales {
  static constexpr WeightFormat kFormat = kMxfp4;
  static constexpr float kUnit = 1;
  HWY_ALIGN uint8_t bytes[kVectorBytes];

  static size_t byte_of(size_t lane, size_t group) { return lane * 4 + group; }
  HWY_INLINE void set(Bytes scales) { hn::Store(scales, kBytes, bytes); }
  HWY_INLINE Floats get(size_t group) const { return e8m0_column(hn::Load(kBytes, bytes), group); }
};

// 2 * value + 12, so that it is a small unsigned number.
HWY_INLINE Bytes decode(Bytes codes, bool high) {
  const Bytes table = hn::Dup128VecFromValues(kBytes, 12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0);
  return hn::TableLookupBytes(table, nibbles(codes, high));
}

template <class Scales>
struct Format : FixedStep<4 * Scales::kFormat.group, 1 + Scales::kFormat.group / 2>, IntegerTileShape {
  using Format::FixedStep::FixedStep;
  using Format::FixedStep::kColumns;
  using Format::FixedStep::kStepBytes;
  static constexpr size_t kGroup = Scales::kFormat.group, kBlocks = kColumns / Int8Block::kColumns;

  static void pack(const FormatKernels& /*format*/, const MatrixBlock& block, size_t row, size_t lane,
                   std::byte* panel) {
    const std::byte *scales = block.scales_of(row), *codes = block.codes_of(row);
    for (size_t group = 0; group < block.columns / kGroup; ++group) {
      std::byte* step = panel + group / 4 * kStepBytes;
      step[Scales::byte_of(lane, group % 4)] = scales[group];
      for (size_t i = 0; i < kGroup / 8; ++i, codes += 4) {
        const uint32_t word = spread_nibbles(codes);
        std::memcpy(step + (1 + group % 4 * kGroup / 8 + i) * kVectorBytes + lane * 4, &word, 4);
      }
    }
  }

  static void expand(const FormatKernels& /*format*/, const std::byte* panel, size_t steps, std::byte* expanded) {
    for (auto* out = reinterpret_cast<float*>(expanded); steps != 0; --steps, panel += kStepBytes) {
      Scales scales;
      scales.set(load_bytes(panel));
      for (size_t quad = 0; quad < kColumns / 4; ++quad, out += 4 * kLanes) {
        const Bytes weights = decode(load_bytes(panel + (1 + quad / 2) * kVectorBytes), quad % 2 != 0);
        const Floats scale = scales.get(4 * quad / kGroup);
        UNROLLED(k, 4) {
          hn::Store(hn::Mul(hn::Sub(byte_column(weights, k), hn::Set(kFloats, 12)), scale), kFloats, out + k * kLanes);
        }
      }
    }
  }

  template <size_t P, size_t T>
  static HWY_INLINE void run(const Cursor& at, Floats (&sums)[T][P]) {
    at.prefetch<P, 1>(0);
    Scales scales[P];
    UNROLLED(p, P) scales[p].set(at.vector(p, 0));
    ROLLED(b, kBlocks) {
      at.prefetch<P, 2>(1 + 2 * b);
      Floats dots[T][P];
      block_dots(
          at, b,
          [&](size_t p, size_t quad) HWY_ATTR { return decode(at.vector(p, 1 + 2 * b + quad / 2), quad % 2 != 0); },
          dots);
      UNROLLED(t, T)
        UNROLLED(p, P) {
          const Int8Block& block = at.token<Int8Block>(t)[b];
          const Floats dot = hn::MulAdd(dots[t][p], hn::Set(kFloats, block.scale), hn::Set(kFloats, block.e2m1_offset));
          sums[t][p] = hn::MulAdd(dot, scales[p].get(b / (kBlocks / 4)), sums[t][p]);
        }
    }
  }

  static constexpr FormatKernels kernels() {
    return {.stored = Scales::kFormat,
            .step_columns = kColumns,
            .step_bytes = kStepBytes,
            .unit = Scales::kUnit / 2,
            .pack = pack,
            .expand_to_f32 = expand,
            .rounded = make_product<Format>(),
            .rounded_from_tokens = 1};
  }
};

}  // namespace

const FormatKernels* e2m1_format_kernels(const WeightFormat& format) {
  static constexpr std::array kFormats = {Format<Nvfp4Scales>::kernels(), Format<Mxfp4Scales>::kernels()};
  return find_format(kFormats, format);
}

}  // namespace yoke::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
