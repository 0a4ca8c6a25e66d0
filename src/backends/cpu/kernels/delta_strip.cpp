// The gated delta rule, as a recurrence. The chunked form does as much arithmetic, so what matters on a CPU is that a
// strip of the state stays in the L1 cache through a whole prompt chunk, and is passed over once for each token.
#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/delta_strip.cpp"
#include <hwy/foreach_target.h>
// Every other Highway header must come after that one.
#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace yoke::cpu::HWY_NAMESPACE {

void delta_strip(const DeltaStrip& strip) {
  constexpr size_t kWidth = kTilePanels * kLanes;
  const size_t key_dim = strip.key_dim;
  const auto part = [&](size_t p) HWY_ATTR {
    return Part<false>{p * kLanes, strip.columns - std::min(strip.columns, p * kLanes)};
  };

  Floats recalled[kTilePanels];  // S^T k, for the coming token.
  UNROLLED(p, kTilePanels) recalled[p] = hn::Zero(kFloats);
  for (size_t i = 0; i < key_dim; ++i) {
    UNROLLED(p, kTilePanels) {
      const Floats state = hn::Load(kFloats, strip.state + i * kWidth + p * kLanes);
      recalled[p] = hn::MulAdd(state, hn::Set(kFloats, strip.keys[i]), recalled[p]);
    }
  }

  for (size_t t = 0; t < strip.tokens; ++t) {
    const size_t at = t * strip.prepared_stride;
    const float *query = strip.queries + at, *key = strip.keys + at;
    const float* next_key = t + 1 < strip.tokens ? key + strip.prepared_stride : key;
    const Floats decay = hn::Set(kFloats, strip.gates[at]), strength = hn::Set(kFloats, strip.gates[at + 1]);
    Floats delta[kTilePanels], out[kTilePanels];
    UNROLLED(p, kTilePanels) {
      const Floats value = part(p).load(strip.values + t * strip.values_stride);
      delta[p] = hn::Mul(strength, hn::NegMulAdd(decay, recalled[p], value));
      out[p] = recalled[p] = hn::Zero(kFloats);
    }
    float* row = strip.state;
    for (size_t i = 0; i < key_dim; ++i, row += kWidth) {
      const Floats k = hn::Set(kFloats, key[i]), q = hn::Set(kFloats, query[i]), next = hn::Set(kFloats, next_key[i]);
      UNROLLED(p, kTilePanels) {
        const Floats state = hn::MulAdd(k, delta[p], hn::Mul(hn::Load(kFloats, row + p * kLanes), decay));
        hn::Store(state, kFloats, row + p * kLanes);
        out[p] = hn::MulAdd(state, q, out[p]);
        recalled[p] = hn::MulAdd(state, next, recalled[p]);
      }
    }
    UNROLLED(p, kTilePanels) part(p).store(out[p], strip.out + t * strip.out_stride);
  }
}

}  // namespace yoke::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
