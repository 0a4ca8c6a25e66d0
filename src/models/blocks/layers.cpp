#include "models/blocks/layers.h"

namespace yoke {

Value column_layer(ProgramBuilder& builder, const Projection& projection, Value in, Range rows, Held held) {
  std::optional<VectorId> bias;
  if (projection.has_bias) bias = builder.vector(projection.bias(), {{0, 1}}, rows, held);
  return builder.linear(in, builder.matrix_rows(projection.weight(), rows, held), bias);
}

Value row_layer(ProgramBuilder& builder, const Projection& projection, Value in, Range columns) {
  std::optional<VectorId> bias;  // Added once, by the holder of the first column.
  if (projection.has_bias && columns.begin == 0) {
    bias = builder.vector(projection.bias(), {{0, 1}}, {0, projection.outputs});
  }
  return builder.all_sum(builder.linear(in, builder.matrix_columns(projection.weight(), columns), bias));
}

Value absent_block(ProgramBuilder& builder, size_t outputs) { return builder.all_sum(builder.zeros(outputs)); }

Value rms_norm(ProgramBuilder& builder, const std::string& module, Value in, size_t group, float epsilon) {
  const VectorId gain = builder.vector({module + ".weight", {group}, WeightRole::gain});
  return builder.norm(in, {.gain = gain, .group = group, .epsilon = epsilon});
}

}  // namespace yoke
