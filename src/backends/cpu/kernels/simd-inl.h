// What every kernel file shares. Compiled once for each instruction set.
#if defined(YOKE_CPU_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef YOKE_CPU_SIMD_INL_H
#undef YOKE_CPU_SIMD_INL_H
#else
#define YOKE_CPU_SIMD_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <cstring>

#include "backends/cpu/kernels/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace yoke::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kFloats;
inline constexpr hn::ScalableTag<int32_t> kInts;
inline constexpr hn::ScalableTag<int16_t> kShorts;
inline constexpr hn::ScalableTag<uint8_t> kBytes;
inline constexpr hn::ScalableTag<hwy::bfloat16_t> kBrains;
using Floats = hn::Vec<decltype(kFloats)>;
using Ints = hn::Vec<decltype(kInts)>;
using Bytes = hn::Vec<decltype(kBytes)>;

inline constexpr size_t kLanes = hn::MaxLanes(kFloats), kVectorBytes = 4 * kLanes;
inline constexpr bool kHas32Registers = HWY_REGISTERS >= 32;
static_assert(kLanes <= kMaxLanes);

// Each kernel file fills in its part of the table.
void add_row_kernels(Kernels& kernels);
void add_activation_kernels(Kernels& kernels);
const FormatKernels* plain_format_kernels(const WeightFormat& format);
void delta_strip(const DeltaStrip& strip);
const FormatKernels* e4m3_format_kernels(const WeightFormat& format);
const FormatKernels* affine_format_kernels(const WeightFormat& format);
const FormatKernels* e2m1_format_kernels(const WeightFormat& format);

HWY_INLINE Bytes load_bytes(const std::byte* aligned) {
  return hn::Load(kBytes, reinterpret_cast<const uint8_t*>(aligned));
}

// Half a vector of 16-bit floats, widened.
template <class Half>
HWY_INLINE Floats load_halves(const std::byte* aligned) {
  return hn::PromoteTo(kFloats,
                       hn::Load(hn::Rebind<Half, decltype(kFloats)>(), reinterpret_cast<const Half*>(aligned)));
}

// Four bytes, in every lane.
HWY_INLINE Ints broadcast_word(const void* word) {
  int32_t bits = 0;
  std::memcpy(&bits, word, sizeof bits);
  return hn::Set(kInts, bits);
}

// A whole vector of a row, or the shorter end of it.
template <bool kWhole>
struct Part {
  size_t offset, count;

  HWY_INLINE Floats load(const float* row) const {
    return kWhole ? hn::LoadU(kFloats, row + offset) : hn::LoadN(kFloats, row + offset, count);
  }
  HWY_INLINE void store(Floats values, float* row) const {
    kWhole ? hn::StoreU(values, kFloats, row + offset) : hn::StoreN(values, kFloats, row + offset, count);
  }
};

template <class Visit>
HWY_INLINE void for_each_part(size_t count, const Visit& visit) {
  size_t offset = 0;
  for (; offset + kLanes <= count; offset += kLanes) visit(Part<true>{offset, kLanes});
  if (offset < count) visit(Part<false>{offset, count - offset});
}

}  // namespace yoke::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
