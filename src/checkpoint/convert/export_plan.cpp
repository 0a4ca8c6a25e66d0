#include "checkpoint/convert/export_plan.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "checkpoint/convert/arrangement.h"
#include "checkpoint/dialects/quantization_config.h"
#include "checkpoint/quantize.h"

namespace yoke {
namespace {

std::string dtype_of(Element type) {
  return type == Element::f32 ? "F32" : type == Element::f16 ? "F16" : type == Element::bf16 ? "BF16" : "U8";
}

ExportedWeight copy_of(const StoredTensor& tensor) {
  return {.name = tensor.name,
          .shape = tensor.shape,
          .copied = &tensor,
          .codes = {tensor.name, tensor.dtype, tensor.shape, tensor.bytes}};
}

class Planner {
 public:
  Planner(const ModelSource& source, const SafetensorsFolder& files, const ConvertOptions& options)
      : source_(source),
        files_(files),
        options_(options),
        config_(source.config()),
        is_for_mlx_(options.format != kFp8),
        is_muse_(config_.text("model_type", "").starts_with("muse_spark")) {}

  ExportPlan plan(std::span<const WeightSpec> weights) && {
    if (!is_for_mlx_ && files_.is_from_mlx()) {
      fail("{} was written by MLX, whose tensors transformers would misread; convert the original checkpoint to fp8",
           source_.folder);
    }
    const ExpertArrangement for_mlx = is_muse_ ? ExpertArrangement::stacked : ExpertArrangement::switch_mlp;
    const ExpertArrangement for_transformers = is_muse_ ? ExpertArrangement::fused : ExpertArrangement::apart;
    plan_.weights = arrange_weights(files_, weights, QuantizationConfig(config_, source_.folder).has_blocks(),
                                    is_for_mlx_ ? for_mlx : for_transformers);
    if (!is_for_mlx_ && find_by_ending(plan_.weights, kHeadName) == nullptr) add_head();
    for (ExportedWeight& weight : plan_.weights) {
      choose_format(weight);
      name_tensors(weight);
    }
    for (const std::string& name : source_.open_original_weights()->tensors_besides(weights)) {
      plan_.weights.push_back(copy_of(*files_.find(name)));
    }
    for (const auto& [note, names] : names_by_note_) {
      plan_.notes.push_back(fmt::format("{}{}: {}", *names.begin(),
                                        names.size() == 1 ? "" : fmt::format(" and {} more", names.size() - 1), note));
    }
    return std::move(plan_);
  }

 private:
  // transformers cannot tie an output matrix to an FP8 embedding.
  void add_head() {
    const ExportedWeight* embedding = find_by_ending(plan_.weights, kEmbeddingName);
    if (embedding == nullptr) return;
    ExportedWeight head = *embedding;
    head.name = fmt::format("{}{}", head.name.starts_with("language_model.") ? "language_model." : "", kHeadName);
    plan_.weights.push_back(std::move(head));
  }

  bool holds_global_scale(const ExportedWeight& weight) const {
    return !is_for_mlx_ || options_.all_global_scales || weight.shape.size() == 3;
  }

  // Whether the reader takes a quantised matrix of the source as it is.
  bool carries_over(const ExportedWeight& weight, const SourceMatrix& matrix) const {
    const StoredLayout& layout = matrix.layout;
    if (is_for_mlx_ ? layout.format == kFp8 || layout.format == kBlockFp8 : layout.format != kFp8) return false;
    if (!is_for_mlx_ && matrix.weight->role != WeightRole::matrix) return false;
    if (layout.row_scales == nullptr) return true;
    return has_global_scale(layout.format) && holds_global_scale(weight) &&
           layout.rows_per_scale(*matrix.weight) % matrix.rows.size() == 0;
  }

  void choose_format(ExportedWeight& weight) {
    const WeightSpec& spec = *weight.matrices[0].weight;
    const WeightFormat stored = weight.matrices[0].layout.format, wanted = options_.format;
    const bool fits = spec.role == WeightRole::matrix && spec.columns() % wanted.column_unit() == 0;
    if (stored == kBlockFp8 && wanted == kFp8) {
      fail("{} is already in FP8, with a scale for each block; converting it would only round it again",
           source_.folder);
    }
    const bool narrows = fits && stored.bits > wanted.bits;
    weight.is_recoded =
        narrows || std::ranges::any_of(weight.matrices, [&](const SourceMatrix& matrix) {
          return matrix.layout.format != stored || (!stored.is_plain() && !carries_over(weight, matrix));
        });
    weight.format = !weight.is_recoded ? stored
                    : !fits ? kF32
                            : quantized_format(stored.is_plain() ? stored : read_plain_format(config_), wanted);

    const auto note = [&](const std::string& text) { names_by_note_[text].insert(weight.name); };
    if (!stored.is_plain() && narrows) {
      note(fmt::format("already {}; decoded and stored as {}", stored.name(), weight.format.name()));
    } else if (!stored.is_plain()) {
      note(weight.is_recoded ? fmt::format("already {}, which {} cannot load as it is; decoded and stored as {}",
                                           stored.name(), is_for_mlx_ ? "mlx-lm" : "transformers", weight.format.name())
                             : fmt::format("already {}; kept as it is", stored.name()));
    } else if (spec.role == WeightRole::matrix && !fits) {
      note(fmt::format("left in {}, as {} needs rows of a multiple of {} values", weight.format.name(), wanted.name(),
                       wanted.group));
    }
    if (weight.format == kFp8 && weight.shape.size() == 3 && !options_.all_global_scales) {
      fail(
          "transformers would ignore the FP8 scales of Muse Spark's experts and give wrong answers; choose another "
          "format, "
          "or add --all-global-scales for a checkpoint that only yoke reads");
    }
    if (weight.is_recoded && weight.format == kNvfp4 && !holds_global_scale(weight)) {
      note(
          "no global scale, as mlx-lm holds one only for experts. That is less accurate than --quantize nvfp4 on load; "
          "--all-global-scales keeps them, for yoke alone");
    }
  }

  void name_tensors(ExportedWeight& weight) const {
    const WeightFormat format = weight.format;
    const SourceMatrix& first = weight.matrices[0];
    const size_t columns = weight.shape.back(), rows = weight.matrices.size() * first.rows.size();
    const auto entry = [&](std::string name, std::string dtype, size_t row_bytes, size_t element_size) {
      TensorEntry tensor{std::move(name), std::move(dtype), weight.shape, rows * row_bytes};
      tensor.shape.back() = row_bytes / element_size;
      return tensor;
    };
    const std::string module(module_of(weight.name));
    const size_t matrices = weight.matrices.size(), global_bytes = matrices * sizeof(float);
    if (format.is_plain()) {
      weight.codes = entry(weight.name, dtype_of(format.code), format.code_bytes(columns), format.bits / 8);
    } else if (format == kFp8) {
      weight.codes = entry(weight.name, "F8_E4M3", columns, 1);
      weight.global_scales = {weight.name + "_scale_inv", "F32", {}, global_bytes};
      if (weight.shape.size() == 3) weight.global_scales->shape = {weight.shape[0], matrices / weight.shape[0], 1};
      if (weight.name.ends_with(kEmbeddingName))
        weight.global_scales = {weight.name + "_scale", "F32", {1}, global_bytes};
    } else {
      weight.codes = entry(weight.name, "U32", format.code_bytes(columns), 4);
      for (auto [tensor, part] : {std::pair(&weight.scales, ".scales"), std::pair(&weight.biases, ".biases")}) {
        *tensor =
            entry(module + part, dtype_of(format.scale), format.scale_bytes(columns), element_bytes(format.scale));
      }
      if (!format.has_biases()) weight.biases.reset();
      if (format == kNvfp4 && holds_global_scale(weight)) {
        weight.global_scales = {
            module + ".global_scale", "F32", {weight.shape.begin(), weight.shape.end() - 2}, global_bytes};
      }
    }
  }

  const ModelSource& source_;
  const SafetensorsFolder& files_;
  const ConvertOptions& options_;
  Config config_;
  bool is_for_mlx_, is_muse_;
  ExportPlan plan_;
  std::map<std::string, std::set<std::string>> names_by_note_;
};

}  // namespace

std::vector<TensorEntry> ExportedWeight::tensors() const {
  std::vector<TensorEntry> all = {codes};
  for (const auto* tensor : {&scales, &biases, &global_scales}) {
    if (*tensor) all.push_back(**tensor);
  }
  return all;
}

uint64_t ExportedWeight::bytes() const {
  uint64_t total = 0;
  for (const TensorEntry& tensor : tensors()) total += tensor.bytes;
  return total;
}

const ExportedWeight* find_by_ending(std::span<const ExportedWeight> weights, std::string_view ending) {
  const auto found = std::ranges::find_if(
      weights, [&](const ExportedWeight& each) { return each.copied == nullptr && each.name.ends_with(ending); });
  return found == weights.end() ? nullptr : &*found;
}

ExportPlan plan_export(const ModelSource& source, const SafetensorsFolder& files, std::span<const WeightSpec> weights,
                       const ConvertOptions& options) {
  return Planner(source, files, options).plan(weights);
}

}  // namespace yoke
