#include "models/blocks/attention.h"

#include <cmath>

#include "base/error.h"

namespace yoke {

AttentionSettings AttentionSettings::read(const Config& config, std::optional<size_t> default_head_dim) {
  AttentionSettings settings;
  settings.heads = read_size(config, "num_attention_heads", kMostHeads);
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

namespace {

struct Projected {
  Value queries, keys, values;
  std::optional<Value> gate;
};

Projected project(ProgramBuilder& builder, const std::string& module, Value in, const AttentionSettings& settings,
                  const HeadShare& own) {
  using Gate = AttentionSettings::Gate;
  const size_t head_dim = settings.head_dim, width = settings.heads * head_dim, kv_width = settings.kv_heads * head_dim;
  const Range rows = own.heads.scaled(head_dim), kv_rows = own.groups.scaled(head_dim);
  const auto layer = [&](const char* name, size_t outputs, const std::vector<Range>& own_rows,
                         Held held = Held::alone) {
    return column_layer(builder, {module + name, outputs, builder.width(in), settings.qkv_bias}, in, own_rows, held);
  };

  if (settings.gate == Gate::qkvg_proj) {
    const auto part = [&](Range own_rows, size_t first, Held held) {
      return layer(".qkvg_proj", 2 * (width + kv_width), {own_rows.shifted(first)}, held);
    };
    return {part(rows, 0, Held::alone), part(kv_rows, width, own.groups_held),
            part(kv_rows, width + kv_width, own.groups_held), part(rows, width + 2 * kv_width, Held::alone)};
  }
  Projected result{.keys = layer(".k_proj", kv_width, {kv_rows}, own.groups_held),
                   .values = layer(".v_proj", kv_width, {kv_rows}, own.groups_held)};
  if (settings.gate == Gate::in_q_proj) {
    const auto halves = [&](size_t half) {
      std::vector<Range> ranges;
      for (size_t head = own.heads.begin; head < own.heads.end; ++head) {
        ranges.push_back(Range{0, head_dim}.shifted((2 * head + half) * head_dim));
      }
      return ranges;
    };
    result.queries = layer(".q_proj", 2 * width, halves(0));
    result.gate = layer(".q_proj", 2 * width, halves(1));
    return result;
  }
  result.queries = layer(".q_proj", width, {rows});
  if (settings.gate == Gate::gate_proj) {
    result.gate = column_layer(builder, {module + ".gate_proj", width, builder.width(in)}, in, {rows});
  }
  return result;
}

}  // namespace

Value attention(ProgramBuilder& builder, const std::string& module, Value in, const AttentionSettings& settings) {
  const size_t head_dim = settings.head_dim, heads_per_kv = settings.heads / settings.kv_heads;
  const Projection output{module + ".o_proj", builder.width(in), settings.heads * head_dim, settings.output_bias};
  const HeadShare own = split_heads(builder, output, head_dim, heads_per_kv);
  if (own.heads.empty()) return builder.all_sum(builder.zeros(output.outputs));

  auto [queries, keys, values, gate] = project(builder, module, in, settings, own);
  if (settings.qk_norm) {
    queries = rms_norm(builder, module + ".q_norm", queries, head_dim, *settings.qk_norm, settings.query_norm_scale);
    keys = rms_norm(builder, module + ".k_norm", keys, head_dim, *settings.qk_norm);
  }
  if (!settings.rotation.frequencies.empty()) {
    queries = builder.rope(queries, settings.rotation, head_dim);
    keys = builder.rope(keys, settings.rotation, head_dim);
  }
  if (settings.growth_beta != 0)
    queries = builder.scale_by_position(queries, settings.growth_beta, settings.growth_period);

  Value heads = builder.attention({
      .queries = queries,
      .keys = keys,
      .values = values,
      .head_dim = head_dim,
      .heads_per_kv = heads_per_kv,
      .head_offset = own.head_offset,
      .scale = 1 / std::sqrt(static_cast<float>(head_dim)),
      .window = settings.window,
  });
  if (settings.output_norm) heads = rms_norm(builder, module + ".o_norm", heads, head_dim, *settings.output_norm);
  if (gate) heads = builder.gate(heads, *gate, op::Activation::sigmoid);
  return builder.all_sum(row_layer(builder, output, heads, own.heads.scaled(head_dim)));
}

}  // namespace yoke
