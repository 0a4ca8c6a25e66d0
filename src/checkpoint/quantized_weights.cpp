#include "checkpoint/quantized_weights.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "base/error.h"
#include "checkpoint/quantize.h"

namespace yoke {
namespace {

size_t rows_per_matrix(const WeightSpec& weight) { return weight.shape[weight.shape.size() - 2]; }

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
    return is_quantized_on_load(weight, stored, format_) ? format_ : stored;
  }

  MatrixBlock read(const WeightSpec& weight, Range rows, Range columns) const override {
    if (!is_quantized_on_load(weight, source_->format_of(weight), format_)) return source_->read(weight, rows, columns);
    const size_t height = rows_per_matrix(weight);
    MatrixBlock block;
    for (size_t first = rows.begin, end = 0; first < rows.end; first = end) {
      end = std::min(rows.end, (first / height + 1) * height);
      block.append(quantize(source_->read(weight, {first, end}, columns), format_, largest_of(weight, first / height)));
    }
    return block;
  }

 private:
  float largest_of(const WeightSpec& weight, size_t matrix) const {
    if (!has_global_scale(format_)) return 0;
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
  return weight.role == WeightRole::matrix && stored.is_plain() && weight.columns() % format.column_unit() == 0;
}

Magnitudes measure_magnitudes(const WeightSource& source, std::span<const WeightSpec> weights, WeightFormat format) {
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
    const size_t height = rows_per_matrix(weight);
    const auto [entry, added] = magnitudes.try_emplace(weight.name, weight.rows() / height);
    for (size_t i = 0; added && i < entry->second.size(); ++i) {
      jobs.push_back({&weight, Range{i, i + 1}.scaled(height), &entry->second[i]});
    }
  }
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> workers(std::clamp(std::thread::hardware_concurrency(), 1U, 16U));
  for (auto& worker : workers) {
    worker = std::async(std::launch::async, [&] {
      for (size_t i = next++; i < jobs.size(); i = next++) {
        *jobs[i].largest = source.largest_magnitude(*jobs[i].weight, jobs[i].rows);
      }
    });
  }
  for (auto& worker : workers) worker.get();
  return magnitudes;
}

std::unique_ptr<WeightSource> quantize_on_load(std::shared_ptr<const WeightSource> source, WeightFormat format,
                                               Magnitudes magnitudes) {
  return std::make_unique<QuantizedWeights>(std::move(source), format, std::move(magnitudes));
}

}  // namespace yoke
