#include "checkpoint/quantized_weights.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/parallel.h"
#include "checkpoint/quantize.h"

namespace yoke {
namespace {

void log_exceptions(const WeightSource& source, std::span<const WeightSpec> weights, WeightFormat format) {
  std::map<std::string, std::set<std::string_view>> names_by_reason;
  for (const WeightSpec& weight : weights) {
    const WeightFormat stored = source.format_of(weight);
    if (weight.role != WeightRole::matrix || is_quantized_on_load(weight, stored, format)) continue;
    const std::string reason =
        stored.bits > format.bits
            ? fmt::format("{}, as {} needs rows of a multiple of {} values", stored.name(), format.name(), format.group)
            : fmt::format("{}, which is no wider than {}", stored.name(), format.name());
    names_by_reason[reason].insert(weight.name);
  }
  for (const auto& [reason, names] : names_by_reason) {
    log("--quantize: {}{} in {}", *names.begin(),
        names.size() == 1 ? " stays" : fmt::format(" and {} more stay", names.size() - 1), reason);
  }
}

// `first` is a multiple of the block's group.
MatrixBlock cut_columns(MatrixBlock block, size_t first, size_t count) {
  if (count == block.columns) return block;
  const WeightFormat format = block.format;
  MatrixBlock part(format, block.rows, count);
  const size_t code_bytes = format.code_bytes(count), scale_bytes = format.scale_bytes(count);
  for (size_t row = 0; row < block.rows; ++row) {
    std::copy_n(block.codes_of(row) + format.code_bytes(first), code_bytes, part.codes.data() + row * code_bytes);
    std::copy_n(block.scales_of(row) + format.scale_bytes(first), scale_bytes, part.scales.data() + row * scale_bytes);
    if (!format.has_biases()) continue;
    std::copy_n(block.biases_of(row) + format.scale_bytes(first), scale_bytes, part.biases.data() + row * scale_bytes);
  }
  part.row_scales = std::move(block.row_scales);
  return part;
}

class QuantizedWeights final : public WeightSource {
 public:
  QuantizedWeights(std::shared_ptr<const WeightSource> source, WeightFormat format, Magnitudes magnitudes)
      : source_(std::move(source)), format_(format), magnitudes_(std::move(magnitudes)) {}

  std::vector<size_t> stored_shape(const std::string& name) const override { return source_->stored_shape(name); }
  bool has_prefix(const std::string& prefix) const override { return source_->has_prefix(prefix); }
  std::vector<std::string> tensors_besides(std::span<const WeightSpec> weights) const override {
    return source_->tensors_besides(weights);
  }

  WeightFormat format_of(const WeightSpec& weight) const override {
    const WeightFormat stored = source_->format_of(weight);
    return is_quantized_on_load(weight, stored, format_) ? quantized_format(stored, format_) : stored;
  }

  MatrixBlock read(const WeightSpec& weight, Range rows, Range columns) const override {
    const WeightFormat stored = source_->format_of(weight), format = quantized_format(stored, format_);
    if (!is_quantized_on_load(weight, stored, format_)) return source_->read(weight, rows, columns);
    const size_t height = weight.height();
    const size_t unit = std::lcm(stored.column_unit(), format.column_unit());
    const Range whole_groups{columns.begin / unit * unit, std::min(round_up(columns.end, unit), weight.columns())};
    MatrixBlock block;
    for (size_t first = rows.begin, end = 0; first < rows.end; first = end) {
      end = std::min(rows.end, (first / height + 1) * height);
      const MatrixBlock original = source_->read(weight, {first, end}, whole_groups);
      const float largest =
          has_global_scale(format) ? largest_of(weight, first / height) : finite_magnitude(original, weight);
      block.append(
          cut_columns(quantize(original, format, largest), columns.begin - whole_groups.begin, columns.size()));
    }
    return block;
  }

  std::optional<RandomRecipe> random_recipe(const WeightSpec& weight) const override {
    if (is_quantized_on_load(weight, source_->format_of(weight), format_)) return {};
    return source_->random_recipe(weight);
  }

 private:
  float largest_of(const WeightSpec& weight, size_t matrix) const {
    const auto found = magnitudes_.find(weight.name);
    if (found == magnitudes_.end() || matrix >= found->second.size()) {
      fail("tensor {} was not measured before quantising", weight.name);
    }
    return found->second[matrix];
  }

  std::shared_ptr<const WeightSource> source_;
  WeightFormat format_;
  Magnitudes magnitudes_;
};

}  // namespace

bool is_quantized_on_load(const WeightSpec& weight, WeightFormat stored, WeightFormat format) {
  return weight.role == WeightRole::matrix && stored.bits > format.bits && weight.columns() % format.column_unit() == 0;
}

Magnitudes measure_magnitudes(const WeightSource& source, std::span<const WeightSpec> weights, WeightFormat format) {
  log_exceptions(source, weights, format);
  if (!has_global_scale(format)) return {};
  struct Job {
    const WeightSpec* weight;
    Range rows;
    float* largest;
  };
  Magnitudes magnitudes;
  std::vector<Job> jobs;
  for (const WeightSpec& weight : weights) {
    if (!is_quantized_on_load(weight, source.format_of(weight), format)) continue;
    const size_t height = weight.height();
    const auto [entry, added] = magnitudes.try_emplace(weight.name, weight.rows() / height);
    for (size_t i = 0; added && i < entry->second.size(); ++i) {
      jobs.push_back({&weight, Range{i, i + 1}.scaled(height), &entry->second[i]});
    }
  }
  run_in_parallel(jobs.size(),
                  [&](size_t i) { *jobs[i].largest = source.largest_magnitude(*jobs[i].weight, jobs[i].rows); });
  return magnitudes;
}

std::unique_ptr<WeightSource> quantize_on_load(std::shared_ptr<const WeightSource> source, WeightFormat format,
                                               Magnitudes magnitudes) {
  return std::make_unique<QuantizedWeights>(std::move(source), format, std::move(magnitudes));
}

}  // namespace yoke
