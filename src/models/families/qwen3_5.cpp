// Qwen 3.5 to 3.8: three layers of gated delta net to one of gated attention.
#include "models/blocks/delta_net.h"
#include "models/blocks/experts.h"
#include "models/blocks/mlp.h"
#include "models/decoder.h"
#include "models/families/families.h"

namespace yoke {
namespace {

class Qwen35 : public Decoder, PredictionHead {
 public:
  Qwen35(const Config& whole_config, const WeightSource& weights)
      : Decoder(whole_config, weights, {.head_dim = 256, .rotary_fraction = 0.25}),
        delta_net_(DeltaNetSettings::read(config, norm_style.epsilon)),
        is_linear_(layers_of_kind("layer_types", "linear_attention", "full_attention", [&](size_t index) {
          return (index + 1) % config.count("full_attention_interval", 4) != 0;
        })) {
    if (!config.flag("attn_output_gate", true)) config.refuse("attn_output_gate", "yoke implements gated attention");
    if (const std::string gate = config.text("output_gate_type", "silu"); gate != "silu" && gate != "swish") {
      config.refuse("output_gate_type", "yoke implements swish");
    }
    // mlx-lm transposes the convolutions when it converts, and at the same time adds the 1 to the norms' gains.
    for (size_t index = 0; index < is_linear_.size(); ++index) {
      const std::vector<size_t> taps = weights.stored_shape(layer_module(index) + ".linear_attn.conv1d.weight");
      delta_net_.taps_are_transposed |= taps.size() == 3 && taps[1] != 1;
    }
    if (!delta_net_.taps_are_transposed) norm_style.gain = NormStyle::Gain::stored_plus_one;

    attention_settings.qkv_bias = attention_settings.output_bias = config.flag("attention_bias", false);
    attention_settings.qk_norm = norm_style;
    attention_settings.gate = AttentionSettings::Gate::in_q_proj;
  }

  const PredictionHead* prediction_head() const override { return this; }

 private:
  Value mixer(ProgramBuilder& builder, size_t index, Value in) const override {
    if (index == shape().layers || !is_linear_[index]) return Decoder::mixer(builder, index, in);
    return delta_net(builder, layer_module(index) + ".linear_attn", in, delta_net_);
  }

  bool is_in(const WeightSource& weights) const override { return weights.has_prefix("mtp."); }

  // After the final norm, as vLLM takes it.
  Value hidden_state(ProgramBuilder& builder, Value stream) const override { return final_norm(builder, stream); }

  Value predict(ProgramBuilder& builder, Value hidden) const override {
    const size_t width = shape().hidden;
    const Range own = builder.share().split(width);
    // The input of fc is the two side by side.
    const auto half_of_fc = [&](const char* norm, Value in, size_t first) {
      const MatrixId half = builder.matrix({"mtp.fc.weight", {width, 2 * width}}, {own}, {first, first + width});
      return builder.linear(rms_norm(builder, norm, in, width, norm_style), half);
    };
    const Value embedded = embed(builder);
    Value part = own.empty() ? builder.zeros(0) : half_of_fc("mtp.pre_fc_norm_embedding", embedded, 0);
    if (!own.empty()) part = builder.mix(part, half_of_fc("mtp.pre_fc_norm_hidden", hidden, width));
    const Value stream = layer(builder, shape().layers, builder.all_gather(part, builder.share().boundaries(width)));
    return rms_norm(builder, "mtp.norm", builder.pick_rows(stream), width, norm_style);
  }

  Value logits_of_prediction(ProgramBuilder& builder, Value predicted) const override {
    return output_matrix(builder, predicted);
  }

  DeltaNetSettings delta_net_;
  std::vector<bool> is_linear_;
};

class Qwen35Moe final : public Qwen35 {
 public:
  Qwen35Moe(const Config& whole_config, const WeightSource& weights)
      : Qwen35(whole_config, weights), experts_(ExpertSettings::read(config)) {
    if (!config.numbers("mlp_only_layers").empty()) config.refuse("mlp_only_layers", "this family has no dense layers");
    if (!config.flag("norm_topk_prob", true)) config.refuse("norm_topk_prob", "this family always normalises");
  }

 private:
  Value feed_forward(ProgramBuilder& builder, size_t index, Value in) const override {
    const std::string module = layer_module(index) + ".mlp";
    const Value routed = mixture_of_experts(builder, module, in, experts_);
    const Projection opening{module + ".shared_expert_gate", 1, shape().hidden, false, WeightRole::router};
    const Value gate = column_layer(builder, opening, in, {{0, 1}}, Held::repeated);
    const Value shared =
        gated_mlp(builder, module + ".shared_expert", in, read_size(config, "shared_expert_intermediate_size"));
    return builder.all_sum(builder.mix(routed, builder.gate(shared, gate, op::Activation::sigmoid)),
                           op::Cargo::expert_outputs);
  }

  ExpertSettings experts_;
};

}  // namespace

std::unique_ptr<Model> make_qwen3_5(const Config& config, const WeightSource& weights) {
  return std::make_unique<Qwen35>(config, weights);
}

std::unique_ptr<Model> make_qwen3_5_moe(const Config& config, const WeightSource& weights) {
  return std::make_unique<Qwen35Moe>(config, weights);
}

}  // namespace yoke
