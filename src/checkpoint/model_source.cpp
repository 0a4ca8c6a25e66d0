#include "checkpoint/model_source.h"

#include <filesystem>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "checkpoint/builtin_shapes.h"
#include "checkpoint/dialects/quantization_config.h"
#include "checkpoint/draft_weights.h"
#include "checkpoint/quantize.h"
#include "checkpoint/random_weights.h"
#include "checkpoint/stored_weights.h"

namespace yoke {

void ModelSource::set_draft(const ModelSource& model) {
  draft_folder = model.folder, draft_config_name = model.config_name, draft_config_text = model.config_text;
}

std::unique_ptr<WeightSource> ModelSource::open_original_weights() const {
  auto own = random_weights ? make_random_weights(config(), folder) : open_stored_weights(folder, config());
  return has_draft() ? join_with_draft(std::move(own), draft().open_original_weights()) : std::move(own);
}

std::shared_ptr<const WeightSource> ModelSource::with_quantization(std::shared_ptr<const WeightSource> original) const {
  if (quantization.empty()) return original;
  return quantize_on_load(std::move(original), parse_quantization(quantization), magnitudes);
}

ModelSource ModelSource::without_paths() const {
  ModelSource portable = *this;
  portable.folder.clear();
  portable.config_name = "config.json";
  const bool has_formats_beside_config = random_weights && QuantizationConfig(config(), folder).is_quantized() &&
                                         !QuantizationConfig(config(), {}).is_quantized();
  if (has_formats_beside_config) {
    Json whole = parse_json(config_text, config_name);
    whole["quantization_config"] = read_json_file(std::filesystem::path(folder) / "hf_quant_config.json");
    portable.config_text = dump_json(whole);
  }
  if (has_draft()) portable.set_draft(draft().without_paths());
  return portable;
}

std::vector<TokenId> ModelSource::stop_tokens() const {
  std::vector<Config> configs = {config(), config().section("text_config")};
  const auto generation = std::filesystem::path(folder) / "generation_config.json";
  if (!folder.empty() && std::filesystem::exists(generation)) {
    configs.push_back(Config::parse(read_text_file(generation), generation.string()));
  }
  std::vector<TokenId> tokens;
  for (const Config& each : configs) {
    for (const double id : each.numbers("eos_token_id")) {
      if (id >= 0 && id < 0x1p31) tokens.push_back(static_cast<TokenId>(id));
    }
  }
  return tokens;
}

ModelSource locate_model(std::string_view model, bool random_weights, ModelFiles files) {
  ModelSource source{.random_weights = random_weights};
  std::error_code ignored;
  const auto shape = std::filesystem::exists(model, ignored) ? std::nullopt : builtin_shape_config(model);
  if (shape || std::filesystem::is_regular_file(model, ignored)) {
    if (!random_weights) {
      fail<UsageError>("{} is {}; name a checkpoint folder or a Hugging Face id, or add --random-weights", model,
                       shape ? "a built-in shape without weights" : "a file");
    }
    source.config_name = model;
    source.config_text = shape ? *shape : read_text_file(model);
    return source;
  }
  const auto folder = fetch_model(model, random_weights ? ModelFiles::description : files);
  source.folder = std::filesystem::absolute(folder).string();
  source.config_name = (folder / "config.json").string();
  source.config_text = read_text_file(source.config_name);
  return source;
}

}  // namespace yoke
