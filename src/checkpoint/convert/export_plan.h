// Which tensors a converted checkpoint has, and where their values come from.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/convert/convert.h"
#include "checkpoint/convert/shard_writer.h"
#include "checkpoint/dialects/stored_layout.h"

namespace yoke {

// One matrix of the source: a whole weight, or one expert's part of a stack.
struct SourceMatrix {
  const WeightSpec* weight;
  StoredLayout layout;
  Range rows;
};

// Tensors that go into a shard together: a quantised module, or one plain tensor.
struct ExportedWeight {
  std::string name;  // As a WeightSpec of the result would have it.
  std::vector<size_t> shape;
  std::vector<SourceMatrix> matrices;    // Stacked in this order.
  const StoredTensor* copied = nullptr;  // Takes the place of `matrices` for a tensor that does not change.
  WeightFormat format;
  bool is_recoded = false;  // Otherwise the source's codes and scales carry over.
  TensorEntry codes;
  std::optional<TensorEntry> scales, biases;
  std::optional<TensorEntry> global_scales;  // F32, one for each of `matrices`.

  std::vector<TensorEntry> tensors() const;
  uint64_t bytes() const;
};

inline constexpr std::string_view kEmbeddingName = "embed_tokens.weight", kHeadName = "lm_head.weight";

// Among the weights that the model uses.
const ExportedWeight* find_by_ending(std::span<const ExportedWeight> weights, std::string_view ending);

struct ExportPlan {
  std::vector<ExportedWeight> weights;
  std::vector<std::string> notes;  // Where the result differs from what --quantize gives on load.
};

// Tensors keep their names and plain ones their bytes, except that experts are arranged as the reader needs them. The
// plan points into `files` and `weights`.
ExportPlan plan_export(const ModelSource& source, const SafetensorsFolder& files, std::span<const WeightSpec> weights,
                       const ConvertOptions& options);

}  // namespace yoke
