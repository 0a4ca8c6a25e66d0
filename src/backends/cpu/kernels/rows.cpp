// Kernels on single rows of FP32 values.
#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/rows.cpp"
#include <hwy/foreach_target.h>
// Every other Highway header must come after that one.
#include <hwy/contrib/math/math-inl.h>

#include <cmath>
#include <limits>
#include <numbers>

#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace yoke::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Floats with_gain(Floats values, const float* gain, auto part) {
  return gain != nullptr ? hn::Mul(values, part.load(gain)) : values;
}

// Highway's Exp turns NaN into zero, which would hide a fault.
HWY_INLINE Floats exponential(Floats x) { return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(kFloats, x)); }

// The same for x up to about 0, in half the instructions: 2^n * exp(r), with r within ln(2) / 2 of zero.
HWY_INLINE Floats softmax_exponential(Floats x) {
  // Adding this rounds to a whole number, and leaves n's biased exponent in the low bits.
  const Floats anchor = hn::Set(kFloats, 0x1.8p23F + 127);
  const Floats anchored = hn::MulAdd(x, hn::Set(kFloats, std::numbers::log2e_v<float>), anchor);
  const Floats n = hn::Sub(anchored, anchor);
  constexpr float kLn2High = 355.0F / 512, kLn2Low = std::numbers::ln2 - kLn2High;  // n * kLn2High is exact.
  const Floats r = hn::NegMulAdd(n, hn::Set(kFloats, kLn2Low), hn::NegMulAdd(n, hn::Set(kFloats, kLn2High), x));
  constexpr std::array kTerms = {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F};
  Floats series = hn::Set(kFloats, 1.0F / 720);  // Taylor's, which is then within 3e-7.
  UNROLLED(i, kTerms.size()) series = hn::MulAdd(series, r, hn::Set(kFloats, kTerms[i]));
  const Floats power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kInts, anchored)));
  // Only absurd scores leave x far above 0. With a weight of zero for the largest, the output is NaN.
  return hn::IfThenZeroElse(hn::Gt(hn::Abs(x), hn::Set(kFloats, 87)), hn::Mul(series, power));
}

HWY_INLINE Floats sigmoid(Floats x) {
  const Floats one = hn::Set(kFloats, 1), most = hn::Set(kFloats, 88);
  const Floats capped = hn::IfThenElse(hn::Gt(hn::Neg(x), most), most, hn::Neg(x));  // On Arm, Min would drop a NaN.
  return hn::Div(one, hn::Add(one, exponential(capped)));
}

void norm(const float* in, size_t count, const float* gain, bool gain_first, float epsilon, float scale, float* out) {
  const float* first_gain = gain_first ? gain : nullptr;
  Floats squares = hn::Zero(kFloats);
  for_each_part(count, [&](auto part) HWY_ATTR {
    const Floats values = with_gain(part.load(in), first_gain, part);
    squares = hn::MulAdd(values, values, squares);
  });
  const float mean = hn::ReduceSum(kFloats, squares) / static_cast<float>(count);
  const Floats factor = hn::Set(kFloats, scale / std::sqrt(mean + epsilon));
  for_each_part(count,
                [&](auto part) HWY_ATTR { part.store(with_gain(hn::Mul(part.load(in), factor), gain, part), out); });
}

template <bool kSilu>
void gate(const float* in, const float* gates, size_t count, float* out) {
  for_each_part(count, [&](auto part) HWY_ATTR {
    const Floats x = part.load(gates), opened = hn::Mul(part.load(in), sigmoid(x));
    part.store(kSilu ? hn::Mul(opened, x) : opened, out);
  });
}

void mix(const float* stream, const float* stream_gain, const float* branch, const float* branch_gain, size_t count,
         float* out) {
  for_each_part(count, [&](auto part) HWY_ATTR {
    const Floats kept = with_gain(part.load(stream), stream_gain, part);
    part.store(hn::Add(kept, with_gain(part.load(branch), branch_gain, part)), out);
  });
}

void scale(const float* in, float factor, size_t count, bool accumulate, float* out) {
  for_each_part(count, [&](auto part) HWY_ATTR {
    const Floats before = accumulate ? part.load(out) : hn::Zero(kFloats);
    part.store(hn::MulAdd(part.load(in), hn::Set(kFloats, factor), before), out);
  });
}

void soft_cap(const float* in, float scale, float cap, size_t count, float* out) {
  for_each_part(count, [&](auto part) HWY_ATTR {
    const Floats x = hn::Mul(part.load(in), hn::Set(kFloats, scale / cap));
    part.store(hn::IfThenElse(hn::IsFinite(x), hn::Mul(hn::Tanh(kFloats, x), hn::Set(kFloats, cap)), x), out);
  });
}

void convolve(const float* const* inputs, const float* taps, size_t taps_stride, size_t length, size_t count,
              float* out) {
  for_each_part(count, [&](auto part) HWY_ATTR {
    Floats sum = hn::Zero(kFloats);
    for (size_t j = 0; j < length; ++j) sum = hn::MulAdd(part.load(inputs[j]), part.load(taps + j * taps_stride), sum);
    part.store(hn::Mul(sum, sigmoid(sum)), out);
  });
}

void rotate(const float* in, const float* cosines, const float* sines, size_t pairs, float* out) {
  for_each_part(pairs, [&](auto part) HWY_ATTR {
    const Floats x = part.load(in), y = part.load(in + pairs), cosine = part.load(cosines), sine = part.load(sines);
    part.store(hn::NegMulAdd(y, sine, hn::Mul(x, cosine)), out);
    part.store(hn::MulAdd(x, sine, hn::Mul(y, cosine)), out + pairs);
  });
}

float fold_scores(float* scores, size_t count, Range visible, float scale, SoftmaxState& state) {
  if (visible.empty()) return std::fill_n(scores, count, 0), 1;
  constexpr float kHidden = -std::numeric_limits<float>::infinity();
  std::fill(scores, scores + visible.begin, kHidden);
  std::fill(scores + visible.end, scores + count, kHidden);

  Floats top = hn::LoadU(kFloats, scores);
  for (size_t i = kLanes; i < count; i += kLanes) top = hn::Max(top, hn::LoadU(kFloats, scores + i));
  const float largest = std::max(state.largest, scale * hn::ReduceMax(kFloats, top));

  Floats total = hn::Zero(kFloats);
  for (size_t i = 0; i < count; i += kLanes) {
    const Floats weights = softmax_exponential(
        hn::MulSub(hn::LoadU(kFloats, scores + i), hn::Set(kFloats, scale), hn::Set(kFloats, largest)));
    hn::StoreU(weights, kFloats, scores + i);
    total = hn::Add(total, weights);
  }
  const float correction = largest == state.largest ? 1 : std::exp(state.largest - largest);
  state = {largest, state.total * correction + hn::ReduceSum(kFloats, total)};
  return correction;
}

}  // namespace

void add_row_kernels(Kernels& kernels) {
  kernels.norm = norm;
  kernels.silu_gate = gate<true>;
  kernels.sigmoid_gate = gate<false>;
  kernels.mix = mix;
  kernels.scale = scale;
  kernels.soft_cap = soft_cap;
  kernels.convolve = convolve;
  kernels.rotate = rotate;
  kernels.fold_scores = fold_scores;
}

}  // namespace yoke::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
