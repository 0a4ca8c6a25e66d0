// The layers from which the blocks are made. Tensor parallelism lives here: a column layer computes this rank's rows
// of its output, and a row layer takes such a part as its input and sums over the team.
#pragma once

#include <string>

#include "program/builder.h"

namespace yoke {

// A linear module of the checkpoint, such as "model.layers.0.mlp.up_proj".
struct Projection {
  std::string module;
  size_t outputs, inputs;
  bool has_bias = false;

  WeightSpec weight() const { return {module + ".weight", {outputs, inputs}}; }
  WeightSpec bias() const { return {module + ".bias", {outputs}, WeightRole::offset}; }
};

Value column_layer(ProgramBuilder& builder, const Projection& projection, Value in, Range rows,
                   Held held = Held::alone);

// `in` holds the inputs `columns`, which are not empty.
Value row_layer(ProgramBuilder& builder, const Projection& projection, Value in, Range columns);

// Takes the place of a block that ends in a row layer, on a rank that has no part of it.
Value absent_block(ProgramBuilder& builder, size_t outputs);

// RMS normalisation of each `group` of columns, with the gain of `module`.
Value rms_norm(ProgramBuilder& builder, const std::string& module, Value in, size_t group, float epsilon);

}  // namespace yoke
