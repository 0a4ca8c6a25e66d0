// Muse Spark: sliding layers with rotation and full ones without, gated residuals, and experts in a latent width.
#include "models/blocks/experts.h"
#include "models/blocks/rotation.h"
#include "models/decoder.h"
#include "models/families/families.h"

namespace yoke {
namespace {

constexpr double kDefaultTheta = 500000;
constexpr const char* kCapKey = "final_logit_softcapping";

class MuseSpark final : public Decoder {
 public:
  MuseSpark(const Config& whole_config, const WeightSource& weights)
      : Decoder(whole_config, weights, {.head_dim = 64, .norm_epsilon = 1e-5, .rope_theta = kDefaultTheta}),
        // mlx-lm's conversion computes the gates, adds the 1 to the gains, and joins and reorders the attention rows.
        is_converted_(weights.has_prefix(layer_module(0) + ".add_attn_alpha")),
        output_multiplier_(static_cast<float>(config.positive("output_multiplier", 0.1767766952966369))),
        experts_(ExpertSettings::read(config)),
        is_sparse_(layers_of_kind("mlp_layer_types", "sparse", "dense", [](size_t) { return true; })) {
    const auto post_epsilon = static_cast<float>(config.positive("post_norm_eps", 1e-8));
    const auto centred_gain = is_converted_ ? NormStyle::Gain::stored : NormStyle::Gain::stored_plus_one;
    bare_ = {norm_style.epsilon, NormStyle::Gain::none};
    bare_post_ = {post_epsilon, NormStyle::Gain::none};
    centred_ = {norm_style.epsilon, centred_gain};
    gain_first_ = {post_epsilon, centred_gain, true};

    const auto slides = [&](size_t index) { return (shape().layers - 1 - index) % 4 != 0; };
    set_windows(config.is_null("sliding_window") ? 0 : config.count("sliding_window", 2048), slides);
    read_rotating_layers(slides);
    attention_settings.qkv_bias = attention_settings.output_bias = config.flag("attention_bias", false);
    attention_settings.qk_norm = attention_settings.output_norm = bare_;
    attention_settings.query_norm_scale = static_cast<float>(config.positive("qk_scale_factor", 5.4730064863875));
    attention_settings.gate = is_converted_ ? AttentionSettings::Gate::qkvg_proj : AttentionSettings::Gate::gate_proj;
    attention_settings.rotation.adjacent = is_converted_;

    if (config.is_null(kCapKey)) config.refuse(kCapKey, "this family always caps its logits");
    if (config.count("num_shared_experts", 0, 0) != 0) config.refuse("num_shared_experts", "yoke implements none");
    experts_.route.scoring = op::Scoring::sigmoid;
    experts_.route.logit_scale = output_multiplier_;
    experts_.route.weight_scale = static_cast<float>(config.positive("routed_scaling_factor", 1));
    experts_.has_selection_bias = true;
  }

  Value embed(ProgramBuilder& builder) const override {
    return rms_norm(builder, "", Decoder::embed(builder), shape().hidden, bare_);
  }

  Value layer(ProgramBuilder& builder, size_t index, Value stream) const override {
    const std::string module = layer_module(index);
    const auto norm = [&](const char* name, Value in, NormStyle style) {
      return rms_norm(builder, module + name, in, shape().hidden, style);
    };
    Value branch = mixer(builder, index, norm(".input_layernorm", stream, centred_));
    branch = norm("", branch, bare_post_);
    stream =
        gated_mix(builder, module + (is_converted_ ? ".add_attn" : ".post_attention_residual_gate"), stream, branch);
    branch = feed_forward(builder, index, norm(".pre_feedforward_layernorm", stream, centred_));
    branch = norm(".post_feedforward_layernorm", branch, gain_first_);
    return gated_mix(builder, module + (is_converted_ ? ".add_ffn" : ".post_feedforward_residual_gate"), stream,
                     branch);
  }

  Value logits(ProgramBuilder& builder, Value stream) const override {
    const auto cap = static_cast<float>(config.positive(kCapKey, 20));
    return builder.soft_cap(Decoder::logits(builder, stream), output_multiplier_, cap);
  }

 private:
  void read_rotating_layers(const std::function<bool(size_t)>& by_default) {
    constexpr const char* kKey = "layer_rope_theta";
    const std::vector<double> thetas = config.numbers(kKey);
    // The default holds only where the config says nothing of the rotation; transformers has another for the rest.
    const Config rope = rope_section(config);
    const double theta = rope.keys().empty() && !config.has("rope_theta") ? kDefaultTheta : rope.positive("rope_theta");
    if (config.has(kKey) && thetas.size() != shape().layers) config.refuse(kKey, "expected one for each layer");
    for (size_t i = 0; i < shape().layers; ++i) {
      if (!thetas.empty() && thetas[i] != 0 && thetas[i] != theta) config.refuse(kKey, "each must be 0 or rope_theta");
      rotates_.push_back(thetas.empty() ? by_default(i) : thetas[i] != 0);
    }
  }

  Value gated_mix(ProgramBuilder& builder, const std::string& name, Value stream, Value branch) const {
    const auto temperature = static_cast<float>(config.positive("residual_gate_temperature", 0.3));
    const auto gain = [&](const char* converted_suffix, Transform::Kind side) {
      if (is_converted_) return builder.vector({name + converted_suffix, {shape().hidden}, WeightRole::gain});
      return builder.vector({name + ".gate", {shape().hidden}, WeightRole::offset}, {side, temperature});
    };
    const VectorId stream_gain = gain("_alpha", Transform::Kind::gate_stream);
    return builder.mix(stream, branch, stream_gain, gain("_beta", Transform::Kind::gate_branch));
  }

  Value mixer(ProgramBuilder& builder, size_t index, Value in) const override {
    AttentionSettings settings = attention_settings;
    settings.window = windows[index];
    if (!rotates_[index]) settings.rotation = {};
    return attention(builder, layer_module(index) + ".self_attn", in, settings);
  }

  // Each expert's output is normalised before the weighted sum. Split experts must therefore be summed over the team
  // one by one, which whole experts avoid, so whole is the default.
  Value feed_forward(ProgramBuilder& builder, size_t index, Value in) const override {
    if (!is_sparse_[index]) return Decoder::feed_forward(builder, index, in);
    const std::string module = layer_module(index) + ".mlp";
    const size_t latent = read_size(config, "moe_hidden_size");
    const bool split = builder.share().experts == ExpertPlacement::split;
    const bool norm_is_nested = !builder.weights().has_prefix(module + ".post_expert_norm.");

    const Value routes = route_tokens(builder, module, in, experts_);
    Value value = gathered_layer(builder, {module + ".pre_expert_proj", latent, shape().hidden}, in);
    value = rms_norm(builder, module + ".pre_expert_norm", value, latent, centred_);
    value = expert_outputs(builder, module, value, routes, experts_,
                           split ? ExpertPlacement::split : ExpertPlacement::whole);
    if (split) value = builder.all_sum(value, op::Cargo::expert_outputs);
    value = rms_norm(builder, module + (norm_is_nested ? ".experts" : "") + ".post_expert_norm", value, latent,
                     gain_first_);
    value = builder.combine(value, routes);
    if (!split) value = builder.all_sum(value, op::Cargo::expert_outputs);
    return gathered_layer(builder, {module + ".post_expert_proj", shape().hidden, latent}, value);
  }

  bool is_converted_;
  float output_multiplier_;
  ExpertSettings experts_;
  std::vector<bool> is_sparse_, rotates_;
  NormStyle bare_{}, bare_post_{}, centred_{}, gain_first_{};
};

}  // namespace

std::unique_ptr<Model> make_muse_spark(const Config& config, const WeightSource& weights) {
  return std::make_unique<MuseSpark>(config, weights);
}

}  // namespace yoke
