// The layers from which the blocks are made. Tensor parallelism lives here: a column layer computes this rank's rows
// of its output, and a row layer takes such a part as its input and gives one term of a sum over the team.
#pragma once

#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "program/builder.h"

namespace yoke {

// Sizes from a config. The limits lie far above any real model's, and keep a Program quick to write and its count of
// bytes within 64 bits.
size_t read_size(const Config& config, std::string_view key, size_t most = size_t{1} << 20);
inline constexpr size_t kMostHeads = 1024;

// A linear module of the checkpoint, such as "model.layers.0.mlp.up_proj".
struct Projection {
  std::string module;
  size_t outputs, inputs;
  bool has_bias = false;
  WeightRole role = WeightRole::matrix;

  WeightSpec weight() const { return {module + ".weight", {outputs, inputs}, role}; }
  WeightSpec bias() const { return {module + ".bias", {outputs}, WeightRole::offset}; }
};

Value column_layer(ProgramBuilder& builder, const Projection& projection, Value in, const std::vector<Range>& rows,
                   Held held = Held::alone);
// A column layer whose parts are then gathered, so that every rank has the whole output.
Value gathered_layer(ProgramBuilder& builder, const Projection& projection, Value in);

// This rank's term of the output, to be summed over the team. `in` holds the inputs `columns`, which are not empty.
Value row_layer(ProgramBuilder& builder, const Projection& projection, Value in, Range columns);

// The heads of a block whose `output` projection takes groups of `heads_per_group` heads that share their keys.
// Whole groups go to a rank while there are enough. With more ranks than that, a group's keys are repeated.
struct HeadShare {
  Range heads, groups;
  size_t head_offset;  // Of the first head, within its group.
  Held groups_held;
};
HeadShare split_heads(const ProgramBuilder& builder, const Projection& output, size_t head_dim, size_t heads_per_group);

// A kind of RMS normalisation.
struct NormStyle {
  enum class Gain : uint8_t { none, stored, stored_plus_one };
  float epsilon;
  Gain gain = Gain::stored;
  bool gain_first = false;
};

// Normalises each `group` of columns, with the gain of `module`.
Value rms_norm(ProgramBuilder& builder, const std::string& module, Value in, size_t group, NormStyle style,
               float scale = 1);

}  // namespace yoke
