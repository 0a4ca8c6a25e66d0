// Products with integer weights of 2 to 8 bits. A step is one group: each row's scale and bias, in one vector or
// in two for FP32, and then the codes in runs of 32 columns.
//
// Codes are cut into one or two bit planes, 4, 2 or 1 bits wide (6 = 4 + 2), since those pack without waste and keep
// the 8-bit products small. In a run, a plane that is w bits wide takes w vectors. Each byte of a lane holds a field
// for 8 / w different quads of columns, so a shift and a mask give four adjacent columns.
#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/affine_formats.cpp"
#include <hwy/foreach_target.h>
// Every other Highway header must come after that one.
#include "backends/cpu/kernels/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace yoke::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kRunColumns = 32, kRunQuads = kRunColumns / 4;

// Bits `first_bit` to `first_bit + width` of the codes. Its vectors in a run have the same numbers.
struct Plane {
  size_t first_bit, width;

  // The plane that begins at `bit`.
  static HWY_INLINE Plane at(size_t bit, size_t bits) { return {bit, bits - bit >= 4 ? 4 : bits - bit >= 2 ? 2U : 1U}; }

  HWY_INLINE size_t vector_of(size_t quad) const { return first_bit + quad * width / 8; }
  HWY_INLINE int shift_of(size_t quad) const { return static_cast<int>(quad * width % 8); }
  HWY_INLINE uint8_t mask() const { return (1U << width) - 1; }

  HWY_INLINE Bytes load_quad(const std::byte* run, size_t quad) const {
    const auto words = hn::BitCast(kInts, load_bytes(run + vector_of(quad) * kVectorBytes));
    return hn::And(hn::BitCast(kBytes, hn::ShiftRightSame(words, shift_of(quad))), hn::Set(kBytes, mask()));
  }
};

size_t scale_vectors(const WeightFormat& format) { return format.scale == Element::f32 ? 2 : 1; }

HWY_INLINE void load_scale_and_bias(const std::byte* step, Element type, Floats& scale, Floats& bias) {
  if (type == Element::f32) {
    scale = hn::BitCast(kFloats, load_bytes(step));
    bias = hn::BitCast(kFloats, load_bytes(step + kVectorBytes));
  } else if (type == Element::bf16) {
    scale = load_halves<hwy::bfloat16_t>(step);
    bias = load_halves<hwy::bfloat16_t>(step + kVectorBytes / 2);
  } else {
    scale = load_halves<hwy::float16_t>(step);
    bias = load_halves<hwy::float16_t>(step + kVectorBytes / 2);
  }
}

// Four codes, a byte each, from the stored bit stream of a run.
uint32_t stored_quad(const std::byte* run, size_t bits, size_t quad) {
  uint64_t window = 0;
  std::memcpy(&window, run + quad * 4 * bits / 8, sizeof(uint32_t));
  window >>= quad * 4 * bits % 8;
  uint32_t bytes = 0;
  for (size_t i = 0; i < 4; ++i) bytes |= (window >> (i * bits) & ((1U << bits) - 1)) << (8 * i);
  return bytes;
}

template <size_t kBits>
void pack(const FormatKernels& format, const MatrixBlock& block, size_t row, size_t lane, std::byte* panel) {
  constexpr size_t kRunBytes = kRunColumns * kBits / 8;
  const size_t scale_bytes = element_bytes(format.stored.scale);
  const std::byte* codes = block.codes_of(row);
  for (size_t group = 0; group < block.columns / format.step_columns; ++group) {
    std::byte* step = panel + group * format.step_bytes;
    std::memcpy(step + lane * scale_bytes, block.scales_of(row) + group * scale_bytes, scale_bytes);
    std::memcpy(step + (kLanes + lane) * scale_bytes, block.biases_of(row) + group * scale_bytes, scale_bytes);
    std::byte* run = step + scale_vectors(format.stored) * kVectorBytes;
    for (; run < step + format.step_bytes; run += kBits * kVectorBytes, codes += kRunBytes) {
      std::byte padded[kRunBytes + sizeof(uint32_t)] = {};
      std::memcpy(padded, codes, kRunBytes);
      uint32_t words[kBits] = {};
      UNROLLED(quad, kRunQuads) {
        const uint32_t four = stored_quad(padded, kBits, quad);
        for (size_t bit = 0; bit < kBits; bit += Plane::at(bit, kBits).width) {
          const Plane plane = Plane::at(bit, kBits);
          words[plane.vector_of(quad)] |= (four >> bit & 0x01010101U * plane.mask()) << plane.shift_of(quad);
        }
      }
      UNROLLED(i, kBits) std::memcpy(run + i * kVectorBytes + lane * 4, &words[i], 4);
    }
  }
}

void expand(const FormatKernels& format, const std::byte* panel, size_t steps, std::byte* expanded) {
  const size_t bits = format.stored.bits;
  for (auto* out = reinterpret_cast<float*>(expanded); steps != 0; --steps, panel += format.step_bytes) {
    Floats scale, bias;
    load_scale_and_bias(panel, format.stored.scale, scale, bias);
    for (size_t quad = 0; quad < format.step_columns / 4; ++quad, out += 4 * kLanes) {
      const std::byte* run = panel + (scale_vectors(format.stored) + quad / kRunQuads * bits) * kVectorBytes;
      Ints codes = hn::Zero(kInts);
      for (size_t bit = 0; bit < bits; bit += Plane::at(bit, bits).width) {
        const Ints field = hn::BitCast(kInts, Plane::at(bit, bits).load_quad(run, quad % kRunQuads));
        codes = hn::Or(codes, hn::ShiftLeftSame(field, static_cast<int>(bit)));
      }
      UNROLLED(k, 4)
        hn::Store(hn::MulAdd(byte_column(hn::BitCast(kBytes, codes), k), scale, bias), kFloats, out + k * kLanes);
    }
  }
}

// Codes of kBits, whose planes are all 4 bits wide, so that the shifts are constants; or with 0, of any width.
template <size_t kBits>
class Int8Step : public IntegerTileShape {
 public:
  explicit Int8Step(const FormatKernels& format) : stored_(format.stored), bytes_(format.step_bytes) {}

  size_t columns() const { return stored_.group; }
  size_t bytes() const { return bytes_; }

  template <size_t P, size_t T>
  HWY_INLINE void run(const Cursor& at, Floats (&sums)[T][P]) const {
    at.prefetch<P, 1>(0);
    const size_t blocks = stored_.group / Int8Block::kColumns, bits = kNibbles ? kBits : stored_.bits;
    Floats scales[P], biases[P];
    UNROLLED(p, P) load_scale_and_bias(at.panel(p), stored_.scale, scales[p], biases[p]);
    UNROLLED(t, T) {
      const Int8Block* group = at.token<Int8Block>(t);
      const Floats sum = hn::Set(kFloats, group[blocks - 1].span_sum - group[0].span_sum + group[0].sum);
      UNROLLED(p, P) sums[t][p] = hn::MulAdd(biases[p], sum, sums[t][p]);
    }
    size_t first_vector = scale_vectors(stored_);
    for (size_t block = 0; block < blocks; block += 2, first_vector += bits) {
      for (size_t bit = 0; bit < bits;) {
        const Plane plane = kNibbles ? Plane{bit, 4} : Plane::at(bit, bits);
        ROLLED(half, 2) add_block(at, first_vector, plane, block, half, scales, sums);
        bit += plane.width;
      }
    }
  }

 private:
  static constexpr bool kNibbles = kBits != 0;

  // One plane of one half of a run.
  template <size_t P, size_t T>
  static HWY_INLINE void add_block(const Cursor& at, size_t first_vector, Plane plane, size_t first_block, size_t half,
                                   const Floats (&scales)[P], Floats (&sums)[T][P]) {
    const size_t own_vector = first_vector + plane.vector_of(4 * half);
    at.prefetch<P, 2>(own_vector);
    const auto weights = [&](size_t p, size_t quad) HWY_ATTR {
      return kNibbles ? nibbles(at.vector(p, own_vector + quad / 2), quad % 2 != 0)
                      : plane.load_quad(at.panel(p) + first_vector * kVectorBytes, 4 * half + quad);
    };
    Floats dots[T][P];
    block_dots(at, first_block + half, weights, dots);
    const float place_value = plane.first_bit == 0 ? 1.0F : plane.first_bit == 2 ? 4.0F : 16.0F;
    UNROLLED(t, T) {
      const Floats scale = hn::Set(kFloats, at.token<Int8Block>(t)[first_block + half].scale * place_value);
      UNROLLED(p, P) sums[t][p] = hn::MulAdd(hn::Mul(dots[t][p], scale), scales[p], sums[t][p]);
    }
  }

  WeightFormat stored_;
  size_t bytes_;
};

template <uint32_t kBits>
void add_formats(std::vector<FormatKernels>& formats) {
  for (const uint32_t group : {32, 64, 128}) {
    for (const Element scale : {Element::bf16, Element::f16, Element::f32}) {
      const WeightFormat stored = affine_format(kBits, group, scale);
      formats.push_back({.stored = stored,
                         .step_columns = group,
                         .step_bytes = (scale_vectors(stored) + group / kRunColumns * kBits) * kVectorBytes,
                         .unit = 1,
                         .pack = pack<kBits>,
                         .expand_to_f32 = expand,
                         .rounded = make_product<Int8Step<kBits % 4 == 0 ? kBits : 0>>(),
                         .rounded_from_tokens = 1});
    }
  }
}

template <uint32_t... kBits>
std::vector<FormatKernels> formats_of_widths() {
  std::vector<FormatKernels> formats;
  (add_formats<kBits>(formats), ...);
  return formats;
}

}  // namespace

const FormatKernels* affine_format_kernels(const WeightFormat& format) {
  static const std::vector<FormatKernels> kFormats = formats_of_widths<2, 3, 4, 5, 6, 8>();
  return find_format(kFormats, format);
}

}  // namespace yoke::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
