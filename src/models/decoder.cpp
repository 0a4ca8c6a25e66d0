#include "models/decoder.h"

#include "base/error.h"
#include "models/blocks/layers.h"
#include "models/blocks/mlp.h"
#include "models/blocks/rotation.h"

namespace yoke {

Decoder::Decoder(const Config& config, const WeightSource& weights, std::optional<size_t> default_head_dim)
    : attention_settings(AttentionSettings::read(config, default_head_dim)),
      shape_{config.count("num_hidden_layers"), config.count("hidden_size"), config.count("vocab_size"),
             read_context(config)},
      prefix_("model."),
      embedding_name_(prefix_ + "embed_tokens.weight"),
      head_name_("lm_head.weight"),
      intermediate_(config.count("intermediate_size")),
      epsilon_(static_cast<float>(config.positive("rms_norm_eps", 1e-6))) {
  constexpr size_t kMostLayers = 4096;
  if (shape_.layers > kMostLayers) config.refuse("num_hidden_layers", fmt::format("the limit is {}", kMostLayers));
  if (config.text("hidden_act", "silu") != "silu") config.refuse("hidden_act", "yoke implements silu");
  if (config.number("partial_rotary_factor", 1) != 1) config.refuse("partial_rotary_factor", "this family has none");
  attention_settings.rotation = read_rotation(config, attention_settings.head_dim);
  windows_.resize(shape_.layers);
  // Some tied checkpoints store the output matrix too. Then it is used, as transformers does where the two differ.
  if (config.flag("tie_word_embeddings", false) && weights.stored_shape(head_name_).empty()) {
    head_name_ = embedding_name_;
  }
}

void Decoder::set_windows(const Config& config, size_t window, size_t first_sliding) {
  const std::vector<std::string> types = config.texts("layer_types");
  if (!types.empty() && types.size() != shape_.layers) config.refuse("layer_types", "expected one for each layer");
  for (size_t i = 0; i < shape_.layers; ++i) {
    if (!types.empty() && types[i] != "full_attention" && (types[i] != "sliding_attention" || window == 0)) {
      config.refuse("layer_types", "expected full_attention, or sliding_attention with a sliding_window");
    }
    windows_[i] = (types.empty() ? i >= first_sliding : types[i] == "sliding_attention") ? window : 0;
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
  const std::string module = fmt::format("{}layers.{}", prefix_, index);
  const auto norm = [&](const char* name) { return rms_norm(builder, module + name, stream, shape_.hidden, epsilon_); };
  stream = builder.mix(stream, mixer(builder, module, index, norm(".input_layernorm")));
  return builder.mix(stream, feed_forward(builder, module, index, norm(".post_attention_layernorm")));
}

Value Decoder::mixer(ProgramBuilder& builder, const std::string& module, size_t index, Value in) const {
  AttentionSettings settings = attention_settings;
  settings.window = windows_[index];
  return attention(builder, module + ".self_attn", in, settings);
}

Value Decoder::feed_forward(ProgramBuilder& builder, const std::string& module, size_t /*index*/, Value in) const {
  return gated_mlp(builder, module + ".mlp", in, intermediate_, mlp_bias);
}

Value Decoder::logits(ProgramBuilder& builder, Value stream) const {
  const Value normalised = rms_norm(builder, prefix_ + "norm", stream, shape_.hidden, epsilon_);
  return builder.linear(normalised, vocabulary_matrix(builder, head_name_));
}

bool Decoder::ignores_tensor(std::string_view name) const { return name.ends_with("rotary_emb.inv_freq"); }

}  // namespace yoke
