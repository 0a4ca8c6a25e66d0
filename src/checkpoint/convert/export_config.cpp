#include "checkpoint/convert/export_config.h"

#include <algorithm>

#include "base/json.h"
#include "checkpoint/dialects/module_names.h"

namespace yoke {
namespace {

Json mlx_settings(WeightFormat format) {
  return {
      {"group_size", format.group}, {"bits", format.bits}, {"mode", format.has_biases() ? "affine" : format.name()}};
}

Json mlx_quantization(std::span<const ExportedWeight> weights, WeightFormat format) {
  const Json usual = mlx_settings(format);
  Json settings = usual;
  for (const ExportedWeight& weight : weights) {
    if (weight.format.is_plain() || mlx_settings(weight.format) == usual) continue;
    Json& own = settings[std::string(module_of(weight.name))] = mlx_settings(weight.format);
    if (weight.global_scales) own["global_scale"] = true;
  }
  return settings;
}

Json fp8_quantization(std::span<const ExportedWeight> weights) {
  std::vector<std::string_view> plain;
  for (const ExportedWeight& weight : weights) {
    if (weight.format.is_plain() && weight.shape.size() == 2) plain.push_back(module_of(weight.name));
  }
  return {{"quant_method", "fp8"},
          {"activation_scheme", "dynamic"},
          {"weight_block_size", nullptr},
          {"modules_to_convert", Json::array({module_of(kEmbeddingName)})},
          {"modules_to_not_convert", plain}};
}

// Several of mlx-lm's models read only the keys of transformers 4, and silently take a default without them.
void add_older_keys(const Config& config, Json& text) {
  if (config.has_section("rope_parameters") && !config.has("rope_scaling")) {
    const Config rope = config.section("rope_parameters");
    const Json parameters = text["rope_parameters"];
    if (rope.has("rope_theta")) text["rope_theta"] = parameters["rope_theta"];
    if (rope.text("rope_type", rope.text("type", "default")) != "default") text["rope_scaling"] = parameters;
  }
  if (config.has("num_local_experts") && !config.has("num_experts"))
    text["num_experts"] = config.count("num_local_experts");
  const std::vector<std::string> types = config.texts("layer_types");
  if (std::ranges::count(types, "linear_attention") != 0) {
    text["full_attention_interval"] = std::ranges::find(types, "full_attention") - types.begin() + 1;
  }
}

}  // namespace

std::string export_config(const ModelSource& source, std::span<const ExportedWeight> weights, WeightFormat format) {
  const Config config = source.config();
  const bool is_nested = config.has_section("text_config");
  Json whole = parse_json(source.config_text, source.config_name);
  const auto text = [&]() -> Json& { return is_nested ? whole["text_config"] : whole; };
  for (const char* key : {"quantization", "quantization_config", "compression_config"}) {
    whole.erase(key);
    text().erase(key);
  }
  // Readers differ in the default, and drop a tied model's own output matrix while keeping its scales.
  const bool is_tied = find_by_ending(weights, kHeadName) == nullptr;
  whole["tie_word_embeddings"] = is_tied;
  text()["tie_word_embeddings"] = is_tied;
  if (format == kFp8) {
    whole["quantization_config"] = fp8_quantization(weights);
  } else {
    add_older_keys(is_nested ? config.section("text_config") : config, text());
    for (const char* key : {"quantization", "quantization_config"}) whole[key] = mlx_quantization(weights, format);
  }
  return whole.dump(2) + "\n";
}

}  // namespace yoke
