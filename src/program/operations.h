// The operations of a Program. Each value is written by one operation. Widths are those of this rank's share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

namespace yoke {

// Indices into the tables of a Program.
enum class Value : uint32_t {};
enum class MatrixId : uint32_t {};
enum class VectorId : uint32_t {};
enum class RotationId : uint32_t {};

namespace op {

// The table's row for each token. It holds the tokens from `first_token` on; the others give zeros.
struct Embed {
  Value out;
  MatrixId table;
  size_t first_token;
};

// The partial sum of a rank that has no part of a block.
struct Zeros {
  Value out;
};

// Over each `group` of columns, out = in / sqrt(mean(in^2) + epsilon) * gain * scale. With `gain_first` the gain
// applies to the input instead.
struct Norm {
  Value out, in;
  std::optional<VectorId> gain;  // [group]
  size_t group;
  float epsilon;
  float scale = 1;
  bool gain_first = false;
};

// out = weight * in + bias
struct Linear {
  Value out, in;
  MatrixId weight;
  std::optional<VectorId> bias;
};

enum class Activation : uint8_t { silu, sigmoid };

// out = activation(gate) * in
struct Gate {
  Value out, in, gate;
  Activation activation;
};

// Rotates each head by its token's position.
struct Rope {
  Value out, in;
  RotationId rotation;
  size_t head_dim;
};

// Appends keys and values to this operation's cache, and attends causally over it.
struct Attention {
  Value out, queries, keys, values;
  size_t head_dim;
  // Query head h reads KV head (h + head_offset) / heads_per_kv. The offset is not zero where this rank holds only
  // the later query heads of its first KV head.
  size_t heads_per_kv, head_offset;
  float scale;
  size_t window;  // The keys that a token sees, its own included; 0 for all.
};

// out = stream_gain * stream + branch_gain * branch, where an absent gain is one.
struct Mix {
  Value out, stream, branch;
  std::optional<VectorId> stream_gain, branch_gain;
};

// Keeps the rows for which the Step wants an output.
struct PickRows {
  Value out, in;
};

// Fills the Step's result. Member i of the team holds the logits of tokens offsets[i] to offsets[i + 1].
struct Sample {
  Value logits;
  std::vector<size_t> offsets;
};

// The sum over the team.
struct AllSum {
  Value out, in;
};

// From one pipeline stage to the next, as dense FP32 rows.
struct Send {
  Value in;
  std::vector<size_t> ranks;
};

struct Receive {
  Value out;
  size_t rank;
};

}  // namespace op

using Operation = std::variant<op::Embed, op::Zeros, op::Norm, op::Linear, op::Gate, op::Rope, op::Attention, op::Mix,
                               op::PickRows, op::Sample, op::AllSum, op::Send, op::Receive>;

}  // namespace yoke
