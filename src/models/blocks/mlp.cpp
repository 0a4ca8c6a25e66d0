#include "models/blocks/mlp.h"

#include "models/blocks/layers.h"

namespace yoke {

Value gated_mlp(ProgramBuilder& builder, const std::string& module, Value in, size_t intermediate, bool has_bias) {
  const size_t hidden = builder.width(in);
  const Projection down{module + ".down_proj", hidden, intermediate, has_bias};
  const Range own = builder.split_columns(down.weight());
  if (own.empty()) return builder.zeros(hidden);
  const Value gate = column_layer(builder, {module + ".gate_proj", intermediate, hidden, has_bias}, in, {own});
  const Value up = column_layer(builder, {module + ".up_proj", intermediate, hidden, has_bias}, in, {own});
  return row_layer(builder, down, builder.gate(up, gate, op::Activation::silu), own);
}

}  // namespace yoke
