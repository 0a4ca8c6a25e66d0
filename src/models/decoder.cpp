#include "models/decoder.h"

#include <algorithm>

#include "base/error.h"
#include "models/blocks/mlp.h"
#include "models/blocks/rotation.h"

namespace yoke {
namespace {

constexpr size_t kMostLayers = 4096;

// Multimodal checkpoints and mlx-lm each nest the language model in their own way.
std::string find_prefix(const Config& whole_config, const WeightSource& weights) {
  for (const char* prefix : {"model.language_model.", "language_model.model.", "model."}) {
    if (weights.has_prefix(std::string(prefix) + "layers.")) return prefix;
  }
  return whole_config.has("text_config") ? "model.language_model." : "model.";
}

// Some tied checkpoints store the output matrix too. Then it is used, as transformers does where the two differ.
std::string find_head(const Config& whole_config, const WeightSource& weights, const std::string& prefix) {
  for (const char* module : {"lm_head.", "language_model.lm_head."}) {
    if (weights.has_prefix(module)) return std::string(module) + "weight";
  }
  constexpr const char* kKey = "tie_word_embeddings";
  const bool by_default = whole_config.text("model_type") == "mistral3";
  if (whole_config.flag(kKey, text_config(whole_config).flag(kKey, by_default))) {
    return prefix + "embed_tokens.weight";
  }
  return prefix == "language_model.model." ? "language_model.lm_head.weight" : "lm_head.weight";
}

size_t rotary_dimensions(const Config& config, size_t head_dim, std::optional<double> default_fraction) {
  constexpr const char* kKey = "partial_rotary_factor";
  const Config holder = rope_section(config).has(kKey) ? rope_section(config) : config;
  const double fraction = holder.positive(kKey, default_fraction.value_or(1));
  if (!default_fraction && fraction != 1) holder.refuse(kKey, "this family rotates whole heads");
  const auto dimensions = static_cast<size_t>(static_cast<double>(head_dim) * std::min(fraction, 2.0));
  if (dimensions % 2 != 0 || dimensions > head_dim) holder.refuse(kKey, "it must give an even part of a head");
  return dimensions;
}

}  // namespace

Config text_config(const Config& config) { return config.has("text_config") ? config.section("text_config") : config; }

Decoder::Decoder(const Config& whole_config, const WeightSource& weights, const FamilyDefaults& defaults)
    : config(text_config(whole_config)),
      attention_settings(AttentionSettings::read(config, defaults.head_dim)),
      norm_style{static_cast<float>(config.positive("rms_norm_eps", defaults.norm_epsilon))},
      shape_{read_size(config, "num_hidden_layers", kMostLayers), read_size(config, "hidden_size"),
             config.count("vocab_size"), read_context(config)},
      prefix_(find_prefix(whole_config, weights)),
      embedding_name_(prefix_ + "embed_tokens.weight"),
      head_name_(find_head(whole_config, weights, prefix_)) {
  if (config.text("hidden_act", "silu") != "silu") config.refuse("hidden_act", "yoke implements silu");
  if (!config.flag("is_causal", true)) config.refuse("is_causal", "yoke implements causal attention");
  if (!config.section("per_layer_config").keys().empty()) {
    config.refuse("per_layer_config", "yoke does not implement settings that differ by layer");
  }
  if (config.count("rotary_dim", attention_settings.head_dim) != attention_settings.head_dim) {
    config.refuse("rotary_dim", "expected the size of a head; a part of one is given by partial_rotary_factor");
  }
  const size_t dimensions = rotary_dimensions(config, attention_settings.head_dim, defaults.rotary_fraction);
  attention_settings.rotation = read_rotation(config, dimensions, defaults.rope_theta);
  windows.resize(shape_.layers);
}

std::string Decoder::layer_module(size_t index) const {
  return index == shape_.layers ? "mtp.layers.0" : fmt::format("{}layers.{}", prefix_, index);
}

std::vector<bool> Decoder::layers_of_kind(const char* key, const char* kind, const char* other_kind,
                                          const std::function<bool(size_t)>& by_default) const {
  const std::vector<std::string> listed = config.texts(key);
  const auto is_known = [&](const std::string& name) { return name == kind || name == other_kind; };
  if (config.has(key) && (listed.size() != shape_.layers || !std::ranges::all_of(listed, is_known))) {
    config.refuse(key, fmt::format("expected {} or {} for each of the {} layers", kind, other_kind, shape_.layers));
  }
  std::vector<bool> result(shape_.layers);
  for (size_t i = 0; i < shape_.layers; ++i) result[i] = listed.empty() ? by_default(i) : listed[i] == kind;
  return result;
}

void Decoder::set_windows(size_t window, const std::function<bool(size_t)>& by_default) {
  const std::vector<bool> slides = layers_of_kind("layer_types", "sliding_attention", "full_attention",
                                                  [&](size_t index) { return window != 0 && by_default(index); });
  for (size_t i = 0; i < shape_.layers; ++i) {
    if (slides[i] && window == 0)
      config.refuse("layer_types", "sliding_attention needs a sliding_window that is in use");
    windows[i] = slides[i] ? window : 0;
  }
}

void Decoder::set_one_window(size_t window) {
  set_windows(window, [](size_t) { return true; });
  if (std::ranges::any_of(windows, [&](size_t each) { return each != window; })) {
    config.refuse("layer_types", "in this family a sliding_window covers every layer");
  }
}

MatrixId Decoder::vocabulary_matrix(ProgramBuilder& builder, const std::string& name) const {
  const Share& share = builder.share();
  const bool on_both_ends = head_name_ == embedding_name_ && share.is_first_stage() != share.is_last_stage();
  return builder.matrix_rows({name, {shape_.vocabulary, shape_.hidden}}, share.split(shape_.vocabulary),
                             on_both_ends ? Held::repeated : Held::alone);
}

Value Decoder::embed(ProgramBuilder& builder) const {
  const size_t first_token = builder.share().split(shape_.vocabulary).begin;
  return builder.all_sum(builder.embed(vocabulary_matrix(builder, embedding_name_), first_token));
}

Value Decoder::layer(ProgramBuilder& builder, size_t index, Value stream) const {
  const auto norm = [&](const char* name) {
    return rms_norm(builder, layer_module(index) + name, stream, shape_.hidden, norm_style);
  };
  stream = builder.mix(stream, mixer(builder, index, norm(".input_layernorm")));
  return builder.mix(stream, feed_forward(builder, index, norm(".post_attention_layernorm")));
}

Value Decoder::mixer(ProgramBuilder& builder, size_t index, Value in) const {
  AttentionSettings settings = attention_settings;
  settings.window = index < shape_.layers ? windows[index] : 0;
  return attention(builder, layer_module(index) + ".self_attn", in, settings);
}

Value Decoder::feed_forward(ProgramBuilder& builder, size_t index, Value in) const {
  return builder.all_sum(
      gated_mlp(builder, layer_module(index) + ".mlp", in, read_size(config, "intermediate_size"), mlp_bias));
}

Value Decoder::logits(ProgramBuilder& builder, Value stream) const {
  return output_matrix(builder, final_norm(builder, stream));
}

Value Decoder::final_norm(ProgramBuilder& builder, Value stream) const {
  return rms_norm(builder, prefix_ + "norm", stream, shape_.hidden, norm_style);
}

Value Decoder::output_matrix(ProgramBuilder& builder, Value normalised) const {
  return builder.linear(normalised, vocabulary_matrix(builder, head_name_));
}

bool Decoder::ignores_tensor(std::string_view name) const {
  const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  if (name.ends_with("rotary_emb.inv_freq") || name.starts_with("mtp.") || has(".mtp.")) return true;
  const bool is_of_a_tower = has("vision_") || has("visual.") || has("audio_") || has("multi_modal_projector.");
  return is_of_a_tower && !name.starts_with(prefix_ + "layers.");
}

}  // namespace yoke
