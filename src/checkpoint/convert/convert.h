#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <set>
#include <span>

#include "checkpoint/model_source.h"

namespace yoke {

struct ConvertOptions {
  std::filesystem::path output;
  WeightFormat format;  // FP8 is written for transformers, and the others for mlx-lm.
  uint64_t shard_bytes = uint64_t{5} << 30;
  // Writes the global scales that only yoke reads: mlx-lm loads NVFP4's only for stacked experts, and transformers
  // ignores FP8's for fused ones.
  bool all_global_scales = false;
  const std::atomic<bool>* interrupted = nullptr;  // Once it is true, the conversion fails.
};

struct ConvertResult {
  size_t shards = 0;
  uint64_t tensor_bytes = 0;
  std::set<std::string> formats;  // Of the quantised matrices written.
};

// Throws unless the folder is absent or empty.
void require_new_folder(const std::filesystem::path& folder);

// Writes a quantised copy of a checkpoint whose model uses `weights`, holding a few megabytes for each thread. Other
// tensors, such as a vision tower's, are copied. A failure removes what was written, and config.json comes last, so
// that what a killed process leaves is no model either.
ConvertResult convert_checkpoint(const ModelSource& source, std::span<const WeightSpec> weights,
                                 const ConvertOptions& options);

}  // namespace yoke
