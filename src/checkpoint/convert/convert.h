#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

#include "checkpoint/model_source.h"

namespace yoke {

struct ConvertOptions {
  std::filesystem::path output;
  WeightFormat format;  // FP8 is written for transformers, and the others for mlx-lm.
  uint64_t shard_bytes = uint64_t{5} << 30;
  // Gives every NVFP4 matrix a global scale, although mlx-lm loads one only for stacked experts.
  bool all_global_scales = false;
};

struct ConvertResult {
  size_t shards = 0;
  uint64_t tensor_bytes = 0;
};

// Throws unless the folder is absent or empty.
void require_new_folder(const std::filesystem::path& folder);

// Writes a quantised copy of a checkpoint whose model uses `weights`, holding a few megabytes for each thread. Other
// tensors, such as a vision tower's, are copied. A failure removes what was written, and config.json comes last, so
// that what a killed process leaves is no model either.
ConvertResult convert_checkpoint(const ModelSource& source, std::span<const WeightSpec> weights,
                                 const ConvertOptions& options);

}  // namespace yoke
