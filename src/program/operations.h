// The operations of a Program. Each value is written by one operation. Widths are those of this rank's share.
// Exchanges happen in the order of the list, whether or not anything reads their results.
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

// out = activation(gate) * in. A gate of width 1 applies to the whole row.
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

// out = in * (1 + beta * ln(1 + floor(position / period)))
struct ScaleByPosition {
  Value out, in;
  float beta;
  size_t period;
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

// out[t][c] = silu(sum over j of taps[c][j] * in[t - (length - 1) + j][c]), with zeros before the sequence begins.
// Keeps each sequence's last inputs as state.
struct Convolution {
  Value out, in;
  VectorId taps;  // [width][length]
  size_t length;
};

// The gated delta rule. Each value head keeps a state S[key_dim][value_dim] for each sequence, and for each token:
//
//   q = q / sqrt(sum q^2 + 1e-6) / sqrt(key_dim)      k = k / sqrt(sum k^2 + 1e-6)
//   S = S * exp(-exp(log_rate) * softplus(a + a_bias))
//   S = S + k (sigmoid(b) * (v - S^T k))^T
//   out = S^T q
struct DeltaRule {
  Value out;
  Value qkv;                  // All queries, then all keys, then all values.
  Value a, b;                 // One for each value head.
  VectorId log_rate, a_bias;  // Likewise.
  size_t key_dim, value_dim;
  // Value head h reads the query and key of head (h + head_offset) / heads_per_key.
  size_t heads_per_key, head_offset;
};

enum class Scoring : uint8_t { softmax, sigmoid };

// Picks the `chosen` experts with the largest scoring(logits * logit_scale) + selection_bias; a tie goes to the lower
// id. A row of `out` is their ids, best first, as floats, and then their weights: the scores without the bias,
// divided by their sum plus 1e-15 if `normalise`, times weight_scale.
struct Route {
  Value out, logits;
  size_t chosen;
  Scoring scoring = Scoring::softmax;
  bool normalise = true;
  float logit_scale = 1, weight_scale = 1;
  std::optional<VectorId> selection_bias;
};

// A row of `out` is [chosen][outputs]: down(silu(gate(in)) * up(in)) for each expert of the row's route, or zeros for
// one that this rank does not hold.
struct Experts {
  struct Expert {
    MatrixId gate, up, down;
  };
  Value out, in, routes;
  size_t first_expert, all_experts;  // The id of experts[0], and how many the route chooses from.
  std::vector<Expert> experts;       // Of equal shapes.
};

// The sum of a row's [chosen][outputs], weighted by its route.
struct Combine {
  Value out, in, routes;
};

// out = stream_gain * stream + branch_gain * branch, where an absent gain is one.
struct Mix {
  Value out, stream, branch;
  std::optional<VectorId> stream_gain, branch_gain;
};

// out = cap * tanh(scale * in / cap)
struct SoftCap {
  Value out, in;
  float scale, cap;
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

// What an exchange carries.
enum class Cargo : uint8_t {
  activations,
  expert_outputs,  // Counted apart, since their size depends on where the experts are placed.
  choices,         // Never rounded.
};

// The sum over the team.
struct AllSum {
  Value out, in;
  Cargo cargo = Cargo::activations;

  // Otherwise a large one travels in BF16.
  bool is_exact(bool precise) const { return precise || cargo == Cargo::choices; }
};

// Joins the team's parts of each row. Member i holds the columns offsets[i] to offsets[i + 1], which may be none.
struct AllGather {
  Value out, in;
  std::vector<size_t> offsets;
};

// From one pipeline stage to the next. Through a Group, as dense FP32 rows.
struct Send {
  Value in;
  std::vector<size_t> ranks;
};

struct Receive {
  Value out;
  size_t rank;
};

// To StepResult::rows and from Step::rows, as dense FP32. This is how hidden states reach a prediction head.
struct ExportRows {
  Value in;
};

struct ImportRows {
  Value out;
};

}  // namespace op

using Operation = std::variant<op::Embed, op::Zeros, op::Norm, op::Linear, op::Gate, op::Rope, op::ScaleByPosition,
                               op::Attention, op::Convolution, op::DeltaRule, op::Route, op::Experts, op::Combine,
                               op::Mix, op::SoftCap, op::PickRows, op::Sample, op::AllSum, op::AllGather, op::Send,
                               op::Receive, op::ExportRows, op::ImportRows>;

}  // namespace yoke
