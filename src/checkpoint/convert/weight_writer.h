#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "base/progress.h"
#include "checkpoint/convert/export_plan.h"

namespace yoke {

// Streams planned weights into shards, a band of rows at a time, on every core.
class WeightWriter {
 public:
  WeightWriter(uint64_t total_bytes, const std::atomic<bool>* interrupted)
      : interrupted_(interrupted), progress_("Converting", total_bytes) {}

  void write(const ExportedWeight& weight, const ShardWriter& shard);

 private:
  void copy(const StoredTensor& tensor, const ShardWriter& shard);
  float largest_magnitude(const SourceMatrix& matrix);
  void write_matrix(const ExportedWeight& weight, size_t index, const ShardWriter& shard);
  void advance(uint64_t bytes);

  const std::atomic<bool>* interrupted_;  // Or null.
  std::mutex mutex_;
  ProgressBar progress_;
  std::map<std::pair<const WeightSpec*, size_t>, float> magnitudes_;  // By the first row that was measured.
};

}  // namespace yoke
