#include "models/blocks/delta_net.h"

#include "base/error.h"
#include "models/blocks/layers.h"

namespace yoke {

DeltaNetSettings DeltaNetSettings::read(const Config& config, float norm_epsilon) {
  const DeltaNetSettings settings{
      read_size(config, "linear_num_key_heads", kMostHeads), read_size(config, "linear_num_value_heads", kMostHeads),
      read_size(config, "linear_key_head_dim", 1024),        read_size(config, "linear_value_head_dim", 1024),
      read_size(config, "linear_conv_kernel_dim", 64),       norm_epsilon};
  if (settings.value_heads % settings.key_heads != 0) {
    config.refuse("linear_num_key_heads", fmt::format("it must divide the {} value heads", settings.value_heads));
  }
  return settings;
}

Value delta_net(ProgramBuilder& builder, const std::string& module, Value in, const DeltaNetSettings& settings) {
  const size_t hidden = builder.width(in), heads = settings.value_heads, heads_per_key = heads / settings.key_heads;
  const size_t key_width = settings.key_heads * settings.key_dim, value_width = heads * settings.value_dim;
  const Projection output{module + ".out_proj", hidden, value_width};
  const HeadShare own = split_heads(builder, output, settings.value_dim, heads_per_key);
  if (own.heads.empty()) return builder.all_sum(builder.zeros(hidden));

  const Range keys = own.groups.scaled(settings.key_dim), values = own.heads.scaled(settings.value_dim);
  std::vector<Range> channels = {keys, keys.shifted(key_width), values.shifted(2 * key_width)};
  const size_t all_channels = 2 * key_width + value_width, length = settings.convolution_length;
  const Value qkv =
      column_layer(builder, {module + ".in_proj_qkv", all_channels, hidden}, in, channels, own.groups_held);
  const Value gate = column_layer(builder, {module + ".in_proj_z", value_width, hidden}, in, {values});
  const Value a = column_layer(builder, {module + ".in_proj_a", heads, hidden}, in, {own.heads});
  const Value b = column_layer(builder, {module + ".in_proj_b", heads, hidden}, in, {own.heads});

  WeightSpec taps{module + ".conv1d.weight", {all_channels, 1, length}, WeightRole::offset};
  if (settings.taps_are_transposed) std::swap(taps.shape[1], taps.shape[2]);
  for (Range& range : channels) range = range.scaled(length);
  const Value mixed = builder.delta_rule({
      .qkv = builder.convolution(qkv, builder.vector_part(taps, channels, own.groups_held), length),
      .a = a,
      .b = b,
      .log_rate = builder.vector_part({module + ".A_log", {heads}, WeightRole::offset}, {own.heads}),
      .a_bias = builder.vector_part({module + ".dt_bias", {heads}, WeightRole::offset}, {own.heads}),
      .key_dim = settings.key_dim,
      .value_dim = settings.value_dim,
      .heads_per_key = heads_per_key,
      .head_offset = own.head_offset,
  });
  const Value normalised = rms_norm(builder, module + ".norm", mixed, settings.value_dim, {settings.norm_epsilon});
  return builder.all_sum(row_layer(builder, output, builder.gate(normalised, gate, op::Activation::silu), values));
}

}  // namespace yoke
