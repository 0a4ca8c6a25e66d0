#include "checkpoint/dialects/quantization_config.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/file.h"

namespace yoke {
namespace {

// An absent key gives the first of `known`.
std::string one_of(const Config& config, std::string_view key, std::initializer_list<std::string_view> known) {
  std::string value = config.text(key, std::string(*known.begin()));
  if (std::ranges::count(known, value) == 0) {
    config.refuse(key, fmt::format("yoke implements only {}", fmt::join(std::span(known), ", ")));
  }
  return value;
}

std::optional<Config> find_settings(const Config& config, const std::filesystem::path& folder) {
  for (const Config& each : {config, config.section("text_config")}) {
    for (const char* key : {"quantization", "quantization_config", "compression_config"}) {
      if (!each.section(key).keys().empty()) return each.section(key);
    }
  }
  const std::filesystem::path path = folder / "hf_quant_config.json";
  std::error_code ignored;
  if (folder.empty() || !std::filesystem::exists(path, ignored)) return std::nullopt;
  return Config::parse(read_text_file(path), path.string());
}

// MLX names no method, and ModelOpt does not always.
std::string read_method(const Config& settings) {
  if (settings.has("quant_method")) return one_of(settings, "quant_method", {"fp8", "modelopt", "compressed-tensors"});
  if (settings.has("quant_algo") || settings.has("quantization")) return "modelopt";
  if (!settings.has("bits"))
    settings.refuse("quant_method", "expected fp8, modelopt or compressed-tensors, or MLX's bits");
  return "mlx";
}

void require_count(const Config& config, std::string_view key, size_t expected, WeightFormat format) {
  if (config.count(key, expected) != expected) config.refuse(key, fmt::format("{} has {}", format.name(), expected));
}

void require_square_blocks(const Config& config, std::string_view key) {
  if (config.numbers(key) != std::vector<double>(2, kBlockFp8.group)) {
    config.refuse(key, "yoke implements only blocks of 128 x 128");
  }
}

WeightFormat read_affine(const Config& config, std::string_view bits_key, size_t default_bits, size_t group) {
  const size_t bits = config.count(bits_key, default_bits);
  if (!is_affine_width(bits)) config.refuse(bits_key, "yoke implements integers of 2, 3, 4, 5, 6 and 8 bits");
  if (!is_affine_group(group)) config.refuse("group_size", "yoke implements groups of 32, 64 and 128");
  return affine_format(bits, group);
}

WeightFormat read_mlx_format(const Config& settings) {
  const std::string mode = one_of(settings, "mode", {"affine", "nvfp4", "mxfp4", "mxfp8"});
  if (mode == "affine") return read_affine(settings, "bits", 4, settings.count("group_size", 64));
  const WeightFormat format = mode == "nvfp4" ? kNvfp4 : mode == "mxfp4" ? kMxfp4 : kMxfp8;
  require_count(settings, "bits", format.bits, format);
  require_count(settings, "group_size", format.group, format);
  return format;
}

// Nothing for MIXED_PRECISION, and where only the KV cache is quantised.
std::optional<WeightFormat> read_modelopt_format(const Config& settings) {
  const std::string algorithm =
      one_of(settings, "quant_algo", {"MIXED_PRECISION", "FP8", "FP8_PER_CHANNEL_PER_TOKEN", "NVFP4", "W4A16_NVFP4"});
  if (settings.flag("has_zero_point", false)) settings.refuse("has_zero_point", "yoke does not implement zero points");
  if (settings.flag("pre_quant_scale", false)) settings.refuse("pre_quant_scale", "yoke does not implement AWQ");
  if (algorithm == "MIXED_PRECISION") return std::nullopt;
  if (algorithm.starts_with("FP8")) return kFp8;
  require_count(settings, "group_size", kNvfp4.group, kNvfp4);
  return kNvfp4;
}

void check_container(const Config& settings) {
  one_of(settings, "format",
         {"dense", "float-quantized", "naive-quantized", "pack-quantized", "nvfp4-pack-quantized",
          "mxfp4-pack-quantized", "mxfp8-quantized", "mixed-precision"});
}

// The `weights` of a group of compressed-tensors.
WeightFormat read_scheme(const Config& weights) {
  if (!weights.flag("symmetric", true)) weights.refuse("symmetric", "yoke does not implement zero points");
  if (weights.is_text("actorder") ? weights.text("actorder") != "weight" && weights.text("actorder") != "static"
                                  : weights.flag("actorder", false)) {
    weights.refuse("actorder", "yoke does not implement groups reordered by g_idx");
  }
  const std::string strategy = one_of(weights, "strategy", {"tensor", "channel", "group", "tensor_group", "block"});
  const size_t group = weights.number("group_size", 0) > 0 ? weights.count("group_size") : 0;  // -1 for a channel.
  if (one_of(weights, "type", {"int", "float"}) == "int") {
    if (strategy == "block") weights.refuse("strategy", "yoke implements blocks only for FP8");
    return read_affine(weights, "num_bits", 8, group != 0 ? group : 128);
  }
  const size_t bits = weights.count("num_bits", 8);
  if (bits != 4 && bits != 8) weights.refuse("num_bits", "yoke implements floats of 4 and 8 bits");
  if (bits == 8 && strategy == "block") {
    require_square_blocks(weights, "block_structure");
    return kBlockFp8;
  }
  for (const WeightFormat format : {kFp8, kMxfp8, kNvfp4, kMxfp4}) {
    if (format.bits == bits && format.group == group) return format;
  }
  weights.refuse("group_size", "yoke implements 16 for NVFP4, and 32 for MXFP4 and MXFP8");
}

}  // namespace

bool is_affine_width(size_t bits) { return bits >= 2 && bits <= 8 && bits != 7; }

bool is_affine_group(size_t group) { return group == 32 || group == 64 || group == 128; }

WeightFormat read_plain_format(const Config& config) {
  for (const Config& each : {config, config.section("text_config")}) {
    for (const char* key : {"dtype", "torch_dtype"}) {
      if (!each.has(key)) continue;
      const std::string dtype = one_of(each, key, {"bfloat16", "float16", "float32"});
      return dtype == "bfloat16" ? kBf16 : dtype == "float16" ? kF16 : kF32;
    }
  }
  return kBf16;
}

QuantizationConfig::QuantizationConfig(const Config& config, const std::filesystem::path& folder) {
  const std::optional<Config> settings = find_settings(config, folder);
  if (!settings) return;
  is_quantized_ = true;
  const std::string method = read_method(*settings);
  if (method == "mlx") {
    read_mlx(*settings, config);
  } else if (method == "fp8") {
    read_fp8(*settings);
  } else if (method == "modelopt") {
    read_modelopt(settings->has("quantization") ? settings->section("quantization") : *settings);
  } else {
    read_compressed_tensors(*settings);
  }
}

void QuantizationConfig::read_mlx(const Config& settings, const Config& model) {
  for_experts_ = read_mlx_format(settings);
  if (model.text("model_type", "") == "muse_spark") {  // mlx-lm quantises only the experts of its inner layers.
    excluded_.add({"layers.0", fmt::format("layers.{}", model.section("text_config").count("num_hidden_layers") - 1)});
  } else {
    for_embedding_ = for_linear_ = for_experts_;
  }
  for (const std::string& key : settings.keys()) {
    if (settings.has_section(key)) {
      by_module_[canonical_module(key)] = read_mlx_format(settings.section(key));
    } else if (settings.is_flag(key)) {
      by_module_[canonical_module(key)] = settings.flag(key, false) ? for_experts_ : std::nullopt;
    }
  }
}

void QuantizationConfig::read_fp8(const Config& settings) {
  one_of(settings, "fmt", {"e4m3", "float8_e4m3fn"});
  has_blocks_ = !settings.is_null("weight_block_size");  // Blocks are transformers' default.
  if (settings.has("weight_block_size")) require_square_blocks(settings, "weight_block_size");
  for_experts_ = for_linear_ = settings.has("weight_block_size") ? kBlockFp8 : kFp8;
  excluded_.add(settings.has("modules_to_not_convert") ? settings.texts("modules_to_not_convert")
                                                       : std::vector<std::string>{"lm_head"});
  excluded_.add(settings.texts("ignored_layers"));
  for (const std::string& module : settings.texts("modules_to_convert")) by_module_[canonical_module(module)] = kFp8;
}

void QuantizationConfig::read_modelopt(const Config& settings) {
  for_experts_ = for_linear_ = read_modelopt_format(settings);
  for (const char* key : {"exclude_modules", "ignore", "modules_to_not_convert"}) excluded_.add(settings.texts(key));
  const Config layers = settings.section("quantized_layers");
  for (const std::string& module : layers.keys()) {
    by_module_[canonical_module(module)] = read_modelopt_format(layers.section(module));
  }
  if (!for_linear_ && by_module_.empty()) read_groups(settings);
}

void QuantizationConfig::read_compressed_tensors(const Config& settings) {
  check_container(settings);
  if (settings.section("sparsity_config").text("format", "dense") != "dense") {
    settings.refuse("sparsity_config", "yoke does not implement sparse weights");
  }
  if (!settings.section("transform_config").keys().empty()) {
    settings.refuse("transform_config", "yoke does not implement transforms");
  }
  excluded_.add(settings.texts("ignore"));
  read_groups(settings);
}

void QuantizationConfig::read_groups(const Config& settings) {
  const Config groups = settings.section("config_groups");
  for (const std::string& name : groups.keys()) {
    const Config group = groups.section(name);
    check_container(group);
    if (!group.has("weights")) continue;
    const WeightFormat format = read_scheme(group.section("weights"));
    has_blocks_ |= format == kBlockFp8;
    const std::vector<std::string> targets = group.texts("targets");
    if (std::ranges::count(targets, "Linear") != 0) for_experts_ = for_linear_ = format;
    if (std::ranges::count(targets, "Embedding") != 0) for_embedding_ = format;
    groups_.push_back({{}, format});
    groups_.back().targets.add(targets);
  }
}

QuantizationConfig::Choice QuantizationConfig::choice_for(const WeightSpec& weight) const {
  if (weight.is_vector()) return std::nullopt;
  const std::string_view module = module_of(weight.name);
  const std::string canonical = canonical_module(module);
  const bool is_expert = canonical.find(".experts.") != std::string::npos;
  auto named = by_module_.find(canonical);
  if (named == by_module_.end() && is_expert) named = by_module_.find(canonical.substr(0, canonical.rfind('.')));
  if (named != by_module_.end()) return named->second;
  if (weight.role == WeightRole::router || excluded_.matches(module)) return std::nullopt;
  for (const Group& group : groups_) {
    if (group.targets.matches(module)) return group.format;
  }
  return is_expert ? for_experts_ : canonical == "embed_tokens" ? for_embedding_ : for_linear_;
}

WeightFormat QuantizationConfig::format_of(const WeightSpec& weight, WeightFormat plain) const {
  Choice choice = is_quantized_ ? choice_for(weight) : std::nullopt;
  if (!choice || (choice != kBlockFp8 && weight.columns() % choice->column_unit() != 0)) return plain;
  if (choice->has_biases()) choice->scale = plain.code;
  return *choice;
}

}  // namespace yoke
