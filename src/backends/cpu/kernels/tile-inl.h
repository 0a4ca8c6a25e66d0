// The loop that all products share, and the pieces that several formats use.
#if defined(YOKE_CPU_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef YOKE_CPU_TILE_INL_H
#undef YOKE_CPU_TILE_INL_H
#else
#define YOKE_CPU_TILE_INL_H
#endif

#include <span>
#include <utility>

#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace yoke::cpu::HWY_NAMESPACE {

// Where one step of a tile finds its operands.
struct Cursor {
  const std::byte* weights;
  size_t panel_stride;
  const std::byte* activations;
  size_t token_stride;
  PrefetchDistances ahead;

  HWY_INLINE const std::byte* panel(size_t p) const { return weights + p * panel_stride; }
  HWY_INLINE Bytes vector(size_t p, size_t index) const { return load_bytes(panel(p) + index * kVectorBytes); }
  // Asks for what lies ahead of kCount vectors of each panel. A long step does this in parts, as it goes.
  // Highway's Prefetch would do nothing on Arm.
  template <size_t P, size_t kCount>
  HWY_INLINE void prefetch(size_t first_vector) const {
    constexpr size_t kLines = divide_up(kCount * kVectorBytes, 64);
    UNROLLED(p, P)
      UNROLLED(line, kLines) {
        __builtin_prefetch(panel(p) + ahead[p] + first_vector * kVectorBytes + 64 * line);
      }
  }
  template <class T>
  HWY_INLINE const T* token(size_t t) const {
    return reinterpret_cast<const T*>(activations + t * token_stride);
  }
};

// A Step multiplies one step of each of P panels by T tokens in the form kForm. It says how many tokens fit the
// registers (kTokens), and how many panels beside T of them (panels(T)).
template <class Step, size_t T>
void multiply_tile(const Tile& tile) {
  constexpr size_t P = Step::panels(T);
  const Step step{*tile.format};
  ROLLED(pass, kTilePanels / P) {
    float* out = tile.sums + pass * P * kLanes;
    Floats sums[T][P];
    UNROLLED(t, T)
      UNROLLED(p, P) sums[t][p] = hn::Zero(kFloats);
    Cursor at{tile.weights + pass * P * tile.panel_stride, tile.panel_stride, tile.activations, tile.token_stride};
    UNROLLED(p, P) at.ahead[p] = tile.ahead[pass * P + p];
    for (size_t left = tile.steps; left != 0; --left) {
      step.template run<P, T>(at, sums);
      at.weights += step.bytes();
      at.activations += prepared_bytes(Step::kForm, step.columns());
    }
    const size_t stride = tile.sums_stride;
    if (tile.accumulate) {
      UNROLLED(t, T)
        UNROLLED(p, P) sums[t][p] = hn::Add(sums[t][p], hn::LoadU(kFloats, out + t * stride + p * kLanes));
    }
    UNROLLED(t, T)
      UNROLLED(p, P) hn::StoreU(sums[t][p], kFloats, out + t * stride + p * kLanes);
  }
}

template <class Step, size_t... kIndex>
constexpr Product make_product(std::index_sequence<kIndex...> /*tokens*/) {
  return {Step::kForm, Step::kTokens, {multiply_tile<Step, kIndex + 1>...}};
}

template <class Step>
constexpr Product make_product() {
  return make_product<Step>(std::make_index_sequence<Step::kTokens>());
}

template <size_t kStepColumns, size_t kStepVectors>
struct FixedStep {
  static constexpr size_t kColumns = kStepColumns, kStepBytes = kStepVectors * kVectorBytes;

  explicit FixedStep(const FormatKernels& /*format*/) {}
  static constexpr size_t columns() { return kColumns; }
  static constexpr size_t bytes() { return kStepBytes; }
};

// The tile shapes of steps that keep one sum for each token and panel.
struct FloatTileShape {
  static constexpr size_t kTokens = kHas32Registers ? 6 : 5;
  static constexpr size_t panels(size_t tokens) { return kHas32Registers || tokens <= 2 ? 4 : 2; }
};

// The same for steps that also keep an integer dot product for each.
struct IntegerTileShape {
  static constexpr Form kForm = Form::int8;
  static constexpr size_t kTokens = kHas32Registers ? 6 : 4;
  static constexpr size_t panels(size_t tokens) { return tokens <= 2 ? 4 : 2; }
};

// Four columns of E4M3, from one vector. Moved into the fields of an FP16, a byte has 1/256 of its value, subnormals
// included. The halves wait in memory, from where they widen faster than from a register.
struct E4m3Columns {
  static constexpr float kUnit = 256;
  HWY_ALIGN int16_t halves[4 * kLanes];

  static size_t byte_of(size_t lane, size_t column) { return (column % 2 * kLanes + lane) * 2 + column / 2; }

  HWY_INLINE void set(Bytes bytes) {
    const auto both = hn::BitCast(kShorts, bytes), mask = hn::Set(kShorts, static_cast<int16_t>(0xBF80));
    hn::Store(hn::And(hn::ShiftRight<1>(hn::ShiftLeft<8>(both)), mask), kShorts, halves);
    hn::Store(hn::And(hn::ShiftRight<1>(both), mask), kShorts, halves + 2 * kLanes);
  }
  HWY_INLINE Floats get(size_t column) const {
    constexpr hn::Rebind<int16_t, decltype(kFloats)> kHalves;
    const auto bits = hn::Load(kHalves, halves + column * kLanes);
    return hn::PromoteTo(kFloats, hn::BitCast(hn::RebindToFloat<decltype(kHalves)>(), bits));
  }
};

// Four columns of E8M0, the bytes of a lane. The smallest scale, 2^-127, becomes zero.
HWY_INLINE Floats e8m0_column(Bytes bytes, size_t index) {
  const Ints shifted = hn::ShiftRightSame(hn::BitCast(kInts, bytes), static_cast<int>(8 * index));
  return hn::BitCast(kFloats, hn::And(hn::ShiftLeft<23>(shifted), hn::Set(kInts, 0x7F800000)));
}

// dot_add adds each lane's four weights (0 to 24) times four activations to `dot`, at most four times over; dot_end
// then gives the 32-bit total.
#if HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3_DL && HWY_TARGET != HWY_EMU128
// No dot-product instruction. These sums fit 16 bits (8 * 24 * 127), which Highway's fallback cannot assume.
HWY_INLINE Ints dot_add(Bytes weights, const int8_t* activations, Ints dot) {
  const auto pairs =
      hn::SatWidenMulPairwiseAdd(kShorts, weights, hn::BitCast(hn::ScalableTag<int8_t>(), broadcast_word(activations)));
  return hn::BitCast(kInts, hn::Add(hn::BitCast(kShorts, dot), pairs));
}
HWY_INLINE Ints dot_end(Ints dot) {
  return hn::WidenMulPairwiseAdd(kInts, hn::BitCast(kShorts, dot), hn::Set(kShorts, 1));
}
#elif HWY_ARCH_ARM_A64 && HWY_TARGET_IS_NEON
HWY_INLINE Ints dot_add(Bytes weights, const int8_t* activations, Ints dot) {
  if constexpr (YOKE_USES_SDOT(HWY_TARGET)) {
    // Highway has SDOT only beside BF16, and not in this form, which needs no broadcast.
    float four = 0;
    std::memcpy(&four, activations, sizeof four);
#if HWY_TARGET == HWY_NEON_BF16 || defined(__ARM_FEATURE_DOTPROD)
    asm("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(dot.raw) : "w"(weights.raw), "w"(four));
#else
    asm(".arch armv8.2-a+dotprod\nsdot %0.4s, %1.16b, %2.4b[0]" : "+w"(dot.raw) : "w"(weights.raw), "w"(four));
#endif
    return dot;
  } else {
    const int8x16_t left = vreinterpretq_s8_u8(weights.raw),
                    right = vreinterpretq_s8_s32(broadcast_word(activations).raw);
    const int16x8_t pairs = vpaddq_s16(vmull_s8(vget_low_s8(left), vget_low_s8(right)), vmull_high_s8(left, right));
    return Ints(vpadalq_s16(dot.raw, pairs));
  }
}
HWY_INLINE Ints dot_end(Ints dot) { return dot; }
#else
HWY_INLINE Ints dot_add(Bytes weights, const int8_t* activations, Ints dot) {
  return hn::SumOfMulQuadAccumulate(kInts, weights, hn::BitCast(hn::ScalableTag<int8_t>(), broadcast_word(activations)),
                                    dot);
}
HWY_INLINE Ints dot_end(Ints dot) { return dot; }
#endif

// The products of block `block` of each token's activations with 16 columns of each panel, as floats.
// weights(p, quad) gives four columns of panel p, a byte each, from 0 to 24.
template <size_t P, size_t T, class Weights>
HWY_INLINE void block_dots(const Cursor& at, size_t block, const Weights& weights, Floats (&out)[T][P]) {
  Ints dots[T][P];  // Each stage runs over the whole tile before the next, so that neighbours are independent.
  UNROLLED(quad, 4)
    UNROLLED(p, P) {
      const Bytes four = weights(p, quad);
      UNROLLED(t, T) {
        const int8_t* activations = &at.token<Int8Block>(t)[block].q[4 * quad];
        dots[t][p] = dot_add(four, activations, quad == 0 ? hn::Zero(kInts) : dots[t][p]);
      }
    }
  UNROLLED(t, T)
    UNROLLED(p, P) out[t][p] = hn::ConvertTo(kFloats, dot_end(dots[t][p]));
}

// Four-bit codes: a lane of a vector is eight columns, 0 to 3 in its low nibbles and 4 to 7 in its high ones.
// This gives the word for eight codes as a checkpoint stores them, the even column in the low nibble.
inline uint32_t spread_nibbles(const std::byte* stored) {
  uint32_t word = 0;
  std::memcpy(&word, stored, sizeof word);
  const auto to_bytes = [](uint32_t four) {
    four = (four | four << 8) & 0x00FF00FF;
    return (four | four << 4) & 0x0F0F0F0F;
  };
  return to_bytes(word & 0xFFFF) | to_bytes(word >> 16) << 4;
}

HWY_INLINE Bytes nibbles(Bytes codes, bool high) {
  return high ? hn::ShiftRight<4>(codes) : hn::And(codes, hn::Set(kBytes, 15));
}

// Byte `index` of each lane, as a number.
HWY_INLINE Floats byte_column(Bytes bytes, size_t index) {
  const Ints shifted = hn::ShiftRightSame(hn::BitCast(kInts, bytes), static_cast<int>(8 * index));
  return hn::ConvertTo(kFloats, hn::And(shifted, hn::Set(kInts, 255)));
}

inline const FormatKernels* find_format(std::span<const FormatKernels> formats, const WeightFormat& wanted) {
  for (const FormatKernels& format : formats) {
    if (format.stored == wanted) return &format;
  }
  return nullptr;
}

}  // namespace yoke::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
