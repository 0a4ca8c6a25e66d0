#include "models/blocks/layers.h"

#include "base/error.h"

namespace yoke {

size_t read_size(const Config& config, std::string_view key, size_t most) {
  if (config.count(key) > most) config.refuse(key, fmt::format("the limit is {}", most));
  return config.count(key);
}

Value column_layer(ProgramBuilder& builder, const Projection& projection, Value in, const std::vector<Range>& rows,
                   Held held) {
  std::optional<VectorId> bias;
  if (projection.has_bias) bias = builder.vector_part(projection.bias(), rows, held);
  return builder.linear(in, builder.matrix(projection.weight(), rows, {0, projection.inputs}, held), bias);
}

Value gathered_layer(ProgramBuilder& builder, const Projection& projection, Value in) {
  const Range own = builder.share().split(projection.outputs);
  const Value part = own.empty() ? builder.zeros(0) : column_layer(builder, projection, in, {own});
  return builder.all_gather(part, builder.share().boundaries(projection.outputs));
}

Value row_layer(ProgramBuilder& builder, const Projection& projection, Value in, Range columns) {
  std::optional<VectorId> bias;  // Added once, by the holder of the first column.
  if (projection.has_bias && columns.begin == 0)
    bias = builder.vector_part(projection.bias(), {{0, projection.outputs}});
  return builder.linear(in, builder.matrix_columns(projection.weight(), columns), bias);
}

HeadShare split_heads(const ProgramBuilder& builder, const Projection& output, size_t head_dim,
                      size_t heads_per_group) {
  const size_t group_width = heads_per_group * head_dim;
  const bool repeats = builder.share().team.size() > output.inputs / group_width;
  const Range columns = builder.split_columns(output.weight(), repeats ? head_dim : group_width);
  const Range heads{columns.begin / head_dim, columns.end / head_dim};
  return {heads,
          {heads.begin / heads_per_group, divide_up(heads.end, heads_per_group)},
          heads.begin % heads_per_group,
          repeats ? Held::repeated : Held::alone};
}

Value rms_norm(ProgramBuilder& builder, const std::string& module, Value in, size_t group, NormStyle style,
               float scale) {
  op::Norm norm{.group = group, .epsilon = style.epsilon, .scale = scale, .gain_first = style.gain_first};
  if (style.gain == NormStyle::Gain::stored) {
    norm.gain = builder.vector({module + ".weight", {group}, WeightRole::gain});
  } else if (style.gain == NormStyle::Gain::stored_plus_one) {
    norm.gain = builder.vector({module + ".weight", {group}, WeightRole::offset}, {Transform::Kind::plus_one});
  }
  return builder.norm(in, norm);
}

}  // namespace yoke
