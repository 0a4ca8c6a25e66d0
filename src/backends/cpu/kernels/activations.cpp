// The two ends of a product: preparing its activations and storing its sums.
#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/activations.cpp"
#include <hwy/foreach_target.h>
// Every other Highway header must come after that one.
#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace yoke::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kBlock = Int8Block::kColumns;

// Calls convert(values, index) for each block of 16, with zeros past `count`.
template <class Convert>
HWY_INLINE void for_each_block(const float* in, size_t count, size_t padded, const Convert& convert) {
  size_t index = 0;
  for (; index < count / kBlock; ++index) convert(in + index * kBlock, index);
  for (; index < padded / kBlock; ++index) {
    float rest[kBlock] = {};
    if (index * kBlock < count) std::memcpy(rest, in + index * kBlock, count % kBlock * sizeof(float));
    convert(rest, index);
  }
}

void prepare_f32(const float* in, size_t count, size_t padded, std::byte* out) {
  std::memcpy(out, in, count * sizeof(float));
  std::memset(out + count * sizeof(float), 0, (padded - count) * sizeof(float));
}

void prepare_bf16(const float* in, size_t count, size_t padded, std::byte* out) {
  constexpr hn::Rebind<hwy::bfloat16_t, decltype(kFloats)> kNarrow;
  for_each_block(in, count, padded, [&](const float* values, size_t index) HWY_ATTR {
    auto* block = reinterpret_cast<hwy::bfloat16_t*>(out) + index * kBlock;
    UNROLLED(i, kBlock / kLanes) {
      hn::StoreU(hn::DemoteTo(kNarrow, hn::LoadU(kFloats, values + i * kLanes)), kNarrow, block + i * kLanes);
    }
  });
}

void prepare_int8(const float* in, size_t count, size_t padded, std::byte* out) {
  constexpr hn::Rebind<int8_t, decltype(kFloats)> kNarrow;
  float span_sum = 0;
  for_each_block(in, count, padded, [&](const float* values, size_t index) HWY_ATTR {
    Int8Block& block = reinterpret_cast<Int8Block*>(out)[index];
    Floats magnitudes = hn::Set(kFloats, 1e-30F), total = hn::Zero(kFloats);
    UNROLLED(i, kBlock / kLanes)
      magnitudes = hn::Max(magnitudes, hn::Abs(hn::LoadU(kFloats, values + i * kLanes)));
    const float largest = hn::ReduceMax(kFloats, magnitudes);
    UNROLLED(i, kBlock / kLanes) {
      // The total comes from the rounded floats, so that a NaN reaches the sums and is not lost in the integers.
      const Floats rounded =
          hn::Round(hn::Mul(hn::LoadU(kFloats, values + i * kLanes), hn::Set(kFloats, 127 / largest)));
      hn::StoreU(hn::DemoteTo(kNarrow, hn::ConvertInRangeTo(kInts, rounded)), kNarrow, &block.q[i * kLanes]);
      total = hn::Add(total, rounded);
    }
    block.scale = largest * (1.0F / 127);
    block.sum = block.scale * hn::ReduceSum(kFloats, total);
    block.e2m1_offset = -12 * block.sum;
    block.span_sum = span_sum = block.sum + (index % Int8Block::kSpanBlocks == 0 ? 0 : span_sum);
  });
}

template <bool kWhole>
HWY_INLINE void store_panel(const TileOutput& output, const float* sums, Part<kWhole> rows) {
  const Floats scales = rows.load(output.row_scales);
  const Floats bias = output.bias != nullptr ? rows.load(output.bias) : hn::Zero(kFloats);
  float* out = output.out;
  for (size_t t = 0; t < output.tokens; ++t, sums += kTilePanels * kLanes, out += output.rows) {
    rows.store(hn::MulAdd(hn::LoadU(kFloats, sums), scales, output.accumulate ? rows.load(out) : bias), out);
  }
}

void store_tile(const TileOutput& output) {
  for (size_t p = 0; p < kTilePanels; ++p) {
    const size_t row = output.first_row + p * output.panel_distance;
    if (row + kLanes <= output.rows) {
      store_panel(output, output.sums + p * kLanes, Part<true>{row, kLanes});
    } else if (row < output.rows) {
      store_panel(output, output.sums + p * kLanes, Part<false>{row, output.rows - row});
    }
  }
}

}  // namespace

void add_activation_kernels(Kernels& kernels) {
  kernels.prepare = {prepare_f32, prepare_bf16, prepare_int8};
  kernels.store_tile = store_tile;
}

}  // namespace yoke::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
