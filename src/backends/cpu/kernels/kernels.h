// The SIMD kernels of the CPU back end, as a table of functions for one instruction set.
//
// A matrix is repacked into panels of `lanes` rows. A panel is a run of vectors in which each row keeps to its own
// lane, and activations are broadcast, so there are no horizontal sums and one layout serves every token count.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/matrix_block.h"

namespace yoke::cpu {

inline constexpr size_t kMaxLanes = 16;
// A tile is this many panels by up to kMaxTileTokens tokens. Four distant streams keep the memory bus busy.
inline constexpr size_t kTilePanels = 4, kMaxTileTokens = 6;

// How a row of activations is prepared for a product.
enum class Form : uint8_t { f32, bf16, int8 };
inline constexpr size_t kForms = 3;

// Sixteen activations in Form::int8.
struct alignas(32) Int8Block {
  static constexpr size_t kColumns = 16, kSpanBlocks = 8;  // No group of a format straddles two spans.
  std::array<int8_t, kColumns> q;
  float scale;        // An activation is about scale * q.
  float sum;          // Of those sixteen values.
  float e2m1_offset;  // -12 * sum, which undoes the offset that makes E2M1 codes unsigned.
  float span_sum;     // Of this block and those before it in its span.
};

constexpr size_t prepared_bytes(Form form, size_t columns) { return columns * (form == Form::f32 ? 4 : 2); }
static_assert(prepared_bytes(Form::int8, Int8Block::kColumns) == sizeof(Int8Block));

struct FormatKernels;

// For each panel of a tile, the bytes from the weights being read to those to fetch meanwhile.
using PrefetchDistances = std::array<ptrdiff_t, kTilePanels>;
constexpr PrefetchDistances all_ahead(ptrdiff_t bytes) { return {bytes, bytes, bytes, bytes}; }

// sums[token][panel * lanes + lane] = (or +=) the products of `steps` steps of four panels with each token's row.
struct Tile {
  const FormatKernels* format;
  const std::byte* weights;
  size_t panel_stride;  // Bytes.
  size_t steps;
  const std::byte* activations;
  size_t token_stride;  // Bytes.
  float* sums;
  size_t sums_stride;  // Floats.
  bool accumulate;
  PrefetchDistances ahead;
};

struct Product {
  Form form = Form::f32;
  size_t tokens = 0;                                          // In a full tile; 0 if the format has no such product.
  std::array<void (*)(const Tile&), kMaxTileTokens> tiles{};  // Entry i takes i + 1 tokens.
};

struct FormatKernels {
  // Turns steps of a panel into the same columns of a panel of a plain format.
  using Expand = void (*)(const FormatKernels& format, const std::byte* panel, size_t steps, std::byte* out);

  WeightFormat stored;
  size_t step_columns, step_bytes;  // A panel is a run of steps, the last one padded with zeros.
  float unit;                       // Sums and expanded values are too small by this factor.
  // Puts one row into its lane of a zeroed panel.
  void (*pack)(const FormatKernels& format, const MatrixBlock& block, size_t row, size_t lane, std::byte* panel);
  Expand expand_to_f32;             // [column][lane]
  Expand expand_to_bf16 = nullptr;  // Where BF16 holds every value.

  // On FP32 activations. Past `exact_up_to_tokens`, decoding weights for every tile costs more than expanding them.
  Product exact;
  size_t exact_up_to_tokens = 0;
  // Faster, on rounded activations.
  Product rounded;
  size_t rounded_from_tokens = SIZE_MAX;
};

// out[token][row] = (or +=) sums * row_scales + bias, for the rows of one tile that lie inside the matrix.
struct TileOutput {
  const float* sums;  // [tokens][kTilePanels * lanes]
  size_t tokens;
  size_t first_row, panel_distance;  // Panel p begins at row first_row + p * panel_distance.
  size_t rows;
  const float* row_scales;
  const float* bias;  // Or null.
  float* out;         // [tokens][rows]
  bool accumulate;
};

// The running softmax of one query over the blocks of keys seen so far.
struct SoftmaxState {
  float largest, total;
};

// One strip of the state of a delta-rule head, run through some tokens. Columns of the state do not interact.
struct DeltaStrip {
  float* state;  // [key_dim][kTilePanels * lanes]
  size_t key_dim, columns, tokens;
  const float *queries, *keys;  // Normalised.
  const float* gates;           // The decay, then the write strength.
  size_t prepared_stride;       // Floats from one token's queries, keys and gates to the next's.
  const float* values;
  size_t values_stride;
  float* out;
  size_t out_stride;
};

struct Kernels {
  std::string_view name;
  int64_t highway_target;
  size_t lanes;

  // Null for a format without kernels.
  const FormatKernels* (*for_format)(const WeightFormat& format);
  // Converts `count` values and pads them with zeros to `padded`, a multiple of 16. The index is the Form.
  std::array<void (*)(const float* in, size_t count, size_t padded, std::byte* out), kForms> prepare;
  void (*store_tile)(const TileOutput& output);

  // The operations of the same names, on one row of `count` values. A gain may be null.
  void (*norm)(const float* in, size_t count, const float* gain, bool gain_first, float epsilon, float scale,
               float* out);
  void (*silu_gate)(const float* in, const float* gate, size_t count, float* out);
  void (*sigmoid_gate)(const float* in, const float* gate, size_t count, float* out);
  void (*mix)(const float* stream, const float* stream_gain, const float* branch, const float* branch_gain,
              size_t count, float* out);
  // out = (or +=) factor * in
  void (*scale)(const float* in, float factor, size_t count, bool accumulate, float* out);
  void (*soft_cap)(const float* in, float scale, float cap, size_t count, float* out);
  // out = silu(sum over j of taps[j] * inputs[j]), for `length` rows of each.
  void (*convolve)(const float* const* inputs, const float* taps, size_t taps_stride, size_t length, size_t count,
                   float* out);
  void (*delta_strip)(const DeltaStrip& strip);
  // Rotates the pairs (i, i + pairs) of one head.
  void (*rotate)(const float* in, const float* cosines, const float* sines, size_t pairs, float* out);

  // Folds a block of `count` scores, a multiple of 16 of which only `visible` count, into the running softmax.
  // Replaces them by their weights, and returns the factor for what was accumulated with the earlier weights.
  float (*fold_scores)(float* scores, size_t count, Range visible, float scale, SoftmaxState& state);
};

// The instruction sets that were compiled and that this processor runs, best first.
std::vector<std::string> instruction_sets();
// The best, for an empty name.
const Kernels& kernels_for(std::string_view instruction_set);

}  // namespace yoke::cpu
