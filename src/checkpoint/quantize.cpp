#include "checkpoint/quantize.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "base/floats.h"

namespace yoke {
namespace {

// Groups are worked on side by side, one in each lane, so that every inner loop vectorises, sums included.
constexpr size_t kLanes = 32;
using Lanes = std::array<float, kLanes>;
using Tile = std::vector<Lanes>;  // [place in the group][lane]

constexpr float kSmallestNormal = std::numeric_limits<float>::min();

float at_most(float value, float limit) { return value < limit ? value : limit; }
float at_least(float value, float limit) { return value > limit ? value : limit; }

Lanes inverses_of(const Lanes& scales) {
  Lanes inverses;
  for (size_t g = 0; g < kLanes; ++g) inverses[g] = std::abs(scales[g]) >= kSmallestNormal ? 1 / scales[g] : 0;
  return inverses;
}

// Adding a number whose last place is E2M1's step at this magnitude makes the hardware do the rounding.
float round_to_e2m1(float magnitude) {
  magnitude = at_most(magnitude, kLargestE2m1);
  const float anchor = std::bit_cast<float>(std::bit_cast<uint32_t>(at_least(magnitude, 1)) & 0x7F800000) * 0x1p22F;
  return magnitude + anchor - anchor;
}

Lanes e2m1_errors(const Tile& tile, const Lanes& scales) {
  const Lanes inverses = inverses_of(scales);
  Lanes errors{};
  for (const Lanes& values : tile) {
    for (size_t g = 0; g < kLanes; ++g) {
      const float magnitude = std::abs(values[g]);
      const float error = round_to_e2m1(magnitude * inverses[g]) * scales[g] - magnitude;
      errors[g] += error * error;
    }
  }
  return errors;
}

// What a quantiser decides for a tile: small whole numbers and scales, all held as floats.
struct Fit {
  Tile codes;
  Lanes scales{}, biases{};
};

void keep_better(bool is_first, const Lanes& scales, const Lanes& errors, Lanes& least_errors, Fit& fit) {
  if (is_first) fit.scales = scales, least_errors = errors;
  for (size_t g = 0; g < kLanes; ++g) {
    fit.scales[g] = errors[g] < least_errors[g] ? scales[g] : fit.scales[g];
    least_errors[g] = at_most(errors[g], least_errors[g]);
  }
}

// Tries the scale codes at `offsets` from `code_for(largest magnitude)`. Scales are in units of `global`.
void fit_e2m1(const Tile& tile, float global, std::initializer_list<int> offsets, const auto& code_for,
              const auto& scale_of, Fit& fit) {
  Lanes largest{}, least_errors{}, scales, applied;
  for (const Lanes& values : tile) {
    for (size_t g = 0; g < kLanes; ++g) largest[g] = at_least(largest[g], std::abs(values[g]));
  }
  std::array<int, kLanes> first_codes;
  for (size_t g = 0; g < kLanes; ++g) first_codes[g] = code_for(largest[g] / global);
  for (const int offset : offsets) {
    for (size_t g = 0; g < kLanes; ++g) {
      scales[g] = scale_of(first_codes[g] + offset);
      applied[g] = scales[g] * global;
    }
    keep_better(offset == 0, scales, e2m1_errors(tile, applied), least_errors, fit);
  }
  for (size_t g = 0; g < kLanes; ++g) applied[g] = fit.scales[g] * global;
  const Lanes inverses = inverses_of(applied);
  for (size_t k = 0; k < tile.size(); ++k) {
    for (size_t g = 0; g < kLanes; ++g) {
      const float value = round_to_e2m1(std::abs(tile[k][g]) * inverses[g]);
      // The index of 0, 0.5, 1, 1.5, 2, 3, 4, 6 is the lowest of three lines.
      const float index = at_most(at_most(2 * value, value + 2), value / 2 + 4);
      fit.codes[k][g] = index + (tile[k][g] < 0 ? 8.0F : 0.0F);
    }
  }
}

// The best scale puts a group's largest value near 6 or, four or five E4M3 steps further, near 4.
void fit_nvfp4(const Tile& tile, float global, Fit& fit) {
  const auto code_for = [](float largest) { return int{e4m3_from_float(largest / kLargestE2m1)}; };
  const auto scale_of = [](int unbounded) {
    const int code = std::clamp(unbounded, 0, 0x7E);
    return code < 8 ? static_cast<float>(code) * 0x1p-9F : std::bit_cast<float>((code + (120 << 3)) << 20);
  };
  fit_e2m1(tile, global, {0, -1, 1, 4, 5}, code_for, scale_of, fit);
}

// The first candidate is the MX standard's, which puts the largest value between 4 and 8.
void fit_mxfp4(const Tile& tile, Fit& fit) {
  const auto code_for = [](float largest) { return (std::bit_cast<int>(largest) >> 23) - 2; };
  const auto scale_of = [](int code) { return std::bit_cast<float>(std::clamp(code, 1, 252) << 23); };
  fit_e2m1(tile, 1, {0, 1, -1}, code_for, scale_of, fit);
}

void round_to(Element type, Lanes& values) {
  for (float& value : values) {
    if (type == Element::bf16) value = float_from_bf16(bf16_from_float(value));
    if (type == Element::f16) value = float_from_f16(f16_from_float(value));
  }
}

float nearest_level(float level, float top) { return at_most(at_least(level, 0), top) + 0x1p23F - 0x1p23F; }

Lanes affine_errors(const Tile& tile, const Lanes& scales, const Lanes& biases, float top) {
  const Lanes inverses = inverses_of(scales);
  Lanes errors{};
  for (const Lanes& values : tile) {
    for (size_t g = 0; g < kLanes; ++g) {
      const float offset = values[g] - biases[g];
      const float error = nearest_level(offset * inverses[g], top) * scales[g] - offset;
      errors[g] += error * error;
    }
  }
  return errors;
}

// As in MLX, code 0 is the value of largest magnitude and another code is zero; the candidates differ in which. A free
// least-squares line has less squared error, yet makes a trained model worse.
void fit_affine(const Tile& tile, WeightFormat format, Fit& fit) {
  const auto top = static_cast<float>((1U << format.bits) - 1);
  Lanes lowest = tile[0], highest = tile[0], scales, zero_codes, least_errors{};
  for (const Lanes& values : tile) {
    for (size_t g = 0; g < kLanes; ++g) {
      lowest[g] = at_most(lowest[g], values[g]);
      highest[g] = at_least(highest[g], values[g]);
    }
  }
  for (size_t g = 0; g < kLanes; ++g) {
    fit.biases[g] = -lowest[g] > highest[g] ? lowest[g] : highest[g];
    const float step = at_least(highest[g] / top - lowest[g] / top, kSmallestNormal);
    zero_codes[g] = nearest_level(std::abs(fit.biases[g]) / step, 0x1p22F);
  }
  round_to(format.scale, fit.biases);
  for (const int offset : {0, 1, -1}) {
    for (size_t g = 0; g < kLanes; ++g)
      scales[g] = -fit.biases[g] / at_least(zero_codes[g] + static_cast<float>(offset), 1);
    round_to(format.scale, scales);
    keep_better(offset == 0, scales, affine_errors(tile, scales, fit.biases, top), least_errors, fit);
  }
  const Lanes inverses = inverses_of(fit.scales);
  for (size_t k = 0; k < tile.size(); ++k) {
    for (size_t g = 0; g < kLanes; ++g)
      fit.codes[k][g] = nearest_level((tile[k][g] - fit.biases[g]) * inverses[g], top);
  }
}

// Writes the first `count` lanes as the block's groups from `first` on, counted through all of its rows.
void store(const Fit& fit, size_t first, size_t count, MatrixBlock& block) {
  const WeightFormat format = block.format;
  const size_t group_bytes = format.code_bytes(format.group);
  std::byte* codes = block.codes.data() + first * group_bytes;
  std::array<uint32_t, kLanes> pending{};  // The low `held` bits are yet to be written.
  for (uint32_t k = 0, held = 0; k < format.group; ++k) {
    for (size_t g = 0; g < kLanes; ++g)
      pending[g] |= static_cast<uint32_t>(static_cast<int32_t>(fit.codes[k][g])) << held;
    if ((held += format.bits) < 16) continue;
    for (size_t g = 0; g < count; ++g) std::memcpy(codes + g * group_bytes, &pending[g], 2);
    for (uint32_t& bits : pending) bits >>= 16;
    codes += 2, held -= 16;
  }
  for (size_t g = 0; g < count; ++g) {
    write_element(format.scale, block.scales.data(), first + g, fit.scales[g]);
    if (format.has_biases()) write_element(format.scale, block.biases.data(), first + g, fit.biases[g]);
  }
}

void quantize_groups(const MatrixBlock& block, float global, MatrixBlock& result) {
  const WeightFormat format = result.format;
  const size_t groups_per_row = block.columns / format.group, groups = block.rows * groups_per_row;
  std::vector<float> values(block.columns);
  Tile tile(format.group);
  Fit fit{tile};
  for (size_t first = 0, row = 0, next = groups_per_row; first < groups; first += kLanes) {
    const size_t count = std::min(kLanes, groups - first);
    for (size_t g = 0; g < count; ++g, ++next) {
      if (next == groups_per_row) block.decode_row(row++, values), next = 0;
      for (size_t k = 0; k < format.group; ++k) tile[k][g] = values[next * format.group + k];
    }
    if (format == kNvfp4) fit_nvfp4(tile, global, fit);
    if (format == kMxfp4) fit_mxfp4(tile, fit);
    if (format.has_biases()) fit_affine(tile, format, fit);
    store(fit, first, count, result);
  }
}

void quantize_fp8(const MatrixBlock& block, float global, MatrixBlock& result) {
  const size_t columns = block.columns;
  std::vector<float> values(columns);
  for (size_t row = 0; row < block.rows; ++row) {
    block.decode_row(row, values);
    const float* in = values.data();
    std::byte* codes = result.codes.data() + row * columns;
    for (size_t k = 0; k < columns; ++k) codes[k] = std::byte{e4m3_from_float(in[k] / global)};
  }
}

}  // namespace

WeightFormat parse_quantization(std::string_view name) {
  for (const WeightFormat format : {kFp8, kNvfp4, kMxfp4, affine_format(4), affine_format(8)}) {
    if (format.name() == name) return format;
  }
  fail<UsageError>("cannot quantise to '{}'; choose {}", name, kQuantizationNames);
}

bool has_global_scale(WeightFormat format) { return format == kNvfp4 || format == kFp8; }

WeightFormat quantized_format(WeightFormat stored, WeightFormat format) {
  if (format.has_biases() && stored.is_plain()) format.scale = stored.code;
  return format;
}

MatrixBlock quantize(const MatrixBlock& block, WeightFormat format, float largest) {
  MatrixBlock result(format, block.rows, block.columns);
  float global = has_global_scale(format) ? largest / (format == kFp8 ? kLargestE4m3 : kNvfp4Range) : 1;
  if (global < kSmallestNormal) global = 1;
  std::ranges::fill(result.row_scales, global);
  if (format == kFp8) {
    quantize_fp8(block, global, result);
  } else if (format == kNvfp4 || format == kMxfp4 || format.has_biases()) {
    quantize_groups(block, global, result);
  } else {
    fail("cannot quantise to {}; choose {}", format.name(), kQuantizationNames);
  }
  return result;
}

}  // namespace yoke
