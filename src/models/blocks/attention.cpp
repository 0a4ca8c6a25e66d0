#include "models/blocks/attention.h"

#include <cmath>

#include "base/error.h"
#include "models/blocks/layers.h"

namespace yoke {

AttentionSettings AttentionSettings::read(const Config& config, std::optional<size_t> default_head_dim) {
  AttentionSettings settings;
  settings.heads = config.count("num_attention_heads");
  settings.kv_heads = config.count("num_key_value_heads", settings.heads);
  settings.head_dim = config.count("head_dim", default_head_dim.value_or(config.count("hidden_size") / settings.heads));
  if (settings.heads % settings.kv_heads != 0) {
    config.refuse("num_key_value_heads", fmt::format("it must divide the {} attention heads", settings.heads));
  }
  if (settings.head_dim == 0 || settings.head_dim % 2 != 0 || settings.head_dim > 1024) {
    config.refuse("head_dim",
                  fmt::format("heads of {} cannot be run: expected an even size up to 1024", settings.head_dim));
  }
  return settings;
}

Value attention(ProgramBuilder& builder, const std::string& module, Value in, const AttentionSettings& settings) {
  const size_t hidden = builder.width(in), head_dim = settings.head_dim;
  const size_t heads_per_kv = settings.heads / settings.kv_heads;
  const Projection output{module + ".o_proj", hidden, settings.heads * head_dim, settings.output_bias};

  const bool repeats_kv = builder.share().team.size() > settings.kv_heads;
  const Range own = builder.split_columns(output.weight(), repeats_kv ? head_dim : heads_per_kv * head_dim);
  if (own.empty()) return absent_block(builder, hidden);
  const size_t first_head = own.begin / head_dim;
  const Range own_kv = Range{first_head / heads_per_kv, divide_up(own.end / head_dim, heads_per_kv)}.scaled(head_dim);

  const auto project = [&](const char* name, size_t heads, Range rows, Held held) {
    return column_layer(builder, {module + name, heads * head_dim, hidden, settings.qkv_bias}, in, rows, held);
  };
  const Held kv_held = repeats_kv ? Held::repeated : Held::alone;
  Value queries = project(".q_proj", settings.heads, own, Held::alone);
  Value keys = project(".k_proj", settings.kv_heads, own_kv, kv_held);
  const Value values = project(".v_proj", settings.kv_heads, own_kv, kv_held);
  if (settings.qk_norm_epsilon) {
    queries = rms_norm(builder, module + ".q_norm", queries, head_dim, *settings.qk_norm_epsilon);
    keys = rms_norm(builder, module + ".k_norm", keys, head_dim, *settings.qk_norm_epsilon);
  }
  const Value attended = builder.attention({
      .queries = builder.rope(queries, settings.rotation, head_dim),
      .keys = builder.rope(keys, settings.rotation, head_dim),
      .values = values,
      .head_dim = head_dim,
      .heads_per_kv = heads_per_kv,
      .head_offset = first_head % heads_per_kv,
      .scale = 1 / std::sqrt(static_cast<float>(head_dim)),
      .window = settings.window,
  });
  return row_layer(builder, output, attended, own);
}

}  // namespace yoke
