// Products with NVFP4 weights.
#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/e2m1_formats.cpp"
#include <hwy/foreach_target.h>
// Every other Highway header must come after that one.
#include "backends/cpu/kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace yoke::cpu::HWY_NAMESPACE {
namespace {

// A step is 64 columns: one vector with four scales for each row, then eight vectors of codes.
constexpr size_t kStepColumns = 64, kBlocks = kStepColumns / Int8Block::kColumns, kBytesPerStep = 9 * kVectorBytes;

// 2 * value + 12, so that it is a small unsigned number.
HWY_INLINE Bytes decode(Bytes codes, bool high) {
  const Bytes table = hn::Dup128VecFromValues(kBytes, 12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0);
  return hn::TableLookupBytes(table, nibbles(codes, high));
}

void pack(const MatrixBlock& block, size_t row, size_t lane, std::byte* panel) {
  const std::byte* scales = block.scales_of(row);
  const std::byte* codes = block.codes_of(row);
  for (size_t group = 0; group < block.columns / kNvfp4.group; ++group) {
    std::byte* step = panel + group / kBlocks * kBytesPerStep;
    step[E4m3Columns::byte_of(lane, group % kBlocks)] = scales[group];
    for (size_t half = 0; half < 2; ++half) {
      const uint32_t word = spread_nibbles(codes + group * 8 + half * 4);
      std::memcpy(step + (1 + group % kBlocks * 2 + half) * kVectorBytes + lane * 4, &word, 4);
    }
  }
}

void expand(const std::byte* panel, size_t steps, float* out) {
  for (; steps != 0; --steps, panel += kBytesPerStep) {
    E4m3Columns scales;
    scales.set(load_bytes(panel));
    for (size_t quad = 0; quad < kStepColumns / 4; ++quad) {
      const Bytes weights = decode(load_bytes(panel + (1 + quad / 2) * kVectorBytes), quad % 2 != 0);
      const Floats scale = scales.get(quad / 4);
      UNROLLED(k, 4) {
        hn::Store(hn::Mul(hn::Sub(byte_column(weights, k), hn::Set(kFloats, 12)), scale), kFloats, out);
        out += kLanes;
      }
    }
  }
}

struct Int8Step : IntegerTileShape {
  static constexpr size_t kColumns = kStepColumns, kStepBytes = kBytesPerStep;

  template <size_t P, size_t T>
  static HWY_INLINE void run(const Cursor& at, Floats (&sums)[T][P]) {
    E4m3Columns scales[P];
    UNROLLED(p, P) scales[p].set(at.vector(p, 0));
    ROLLED(b, kBlocks) {  // Each stage runs over the whole tile before the next, so that neighbours are independent.
      Ints dots[T][P];
      UNROLLED(quad, 4)
        UNROLLED(p, P) {
          const Bytes weights = decode(at.vector(p, 1 + 2 * b + quad / 2), quad % 2 != 0);
          UNROLLED(t, T) {
            const Ints activations = broadcast_word(&at.token<Int8Block>(t)[b].q[4 * quad]);
            dots[t][p] = dot_add(weights, activations, quad == 0 ? hn::Zero(kInts) : dots[t][p]);
          }
        }
      UNROLLED(t, T)
        UNROLLED(p, P) dots[t][p] = dot_end(dots[t][p]);
      UNROLLED(t, T)
        UNROLLED(p, P) {
          const Int8Block& block = at.token<Int8Block>(t)[b];
          const Floats dot = hn::MulAdd(hn::ConvertTo(kFloats, dots[t][p]), hn::Set(kFloats, block.scale),
                                        hn::Set(kFloats, block.e2m1_offset));
          sums[t][p] = hn::MulAdd(dot, scales[p].get(b), sums[t][p]);
        }
    }
  }
};

constexpr FormatKernels kKernels = {kStepColumns, kBytesPerStep, E4m3Columns::kUnit / 2,   pack,
                                    expand,       Product(),     make_product<Int8Step>(), 1};

}  // namespace

const FormatKernels* e2m1_format_kernels(const WeightFormat& format) { return format == kNvfp4 ? &kKernels : nullptr; }

}  // namespace yoke::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
