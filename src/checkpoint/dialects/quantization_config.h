#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/dialects/module_names.h"
#include "checkpoint/weight_source.h"

namespace yoke {

// Whether the kernels take integer codes of this width, in groups of this size.
bool is_affine_width(size_t bits);
bool is_affine_group(size_t group);

// The float type of a config's unquantised tensors.
WeightFormat read_plain_format(const Config& config);

// What a config says of its checkpoint's quantisation, in the dialect of MLX, transformers' fp8, ModelOpt or
// compressed-tensors. Stored tensors speak for themselves; this serves to refuse what they would not show, and to
// choose the formats of random weights.
class QuantizationConfig {
 public:
  // Refuses by name whatever we do not implement. `folder`, which may be empty, can hold ModelOpt's own config file.
  QuantizationConfig(const Config& config, const std::filesystem::path& folder);

  bool is_quantized() const { return is_quantized_; }
  // Whether FP8 weights may have a scale for each block of 128 x 128.
  bool has_blocks() const { return has_blocks_; }
  // The format that the maker's quantiser gives a weight of a model in `plain`. Slow where the config has long lists.
  WeightFormat format_of(const WeightSpec& weight, WeightFormat plain) const;

 private:
  using Choice = std::optional<WeightFormat>;  // Nothing for a weight that stays plain.
  struct Group {
    ModulePatterns targets;
    WeightFormat format;
  };

  void read_mlx(const Config& settings, const Config& model);
  void read_fp8(const Config& settings);
  void read_modelopt(const Config& settings);
  void read_compressed_tensors(const Config& settings);
  void read_groups(const Config& settings);
  Choice choice_for(const WeightSpec& weight) const;

  bool is_quantized_ = false, has_blocks_ = false;
  // In order of precedence.
  std::map<std::string, Choice> by_module_;  // By canonical name.
  ModulePatterns excluded_;
  std::vector<Group> groups_;
  Choice for_experts_, for_embedding_, for_linear_;
};

}  // namespace yoke
