#include "checkpoint/stored_weights.h"

#include <set>

#include "checkpoint/dialects/quantization_config.h"
#include "checkpoint/dialects/read_layout.h"

namespace yoke {
namespace {

class StoredWeights final : public WeightSource {
 public:
  StoredWeights(const std::filesystem::path& folder, const Config& config)
      : quantization_(config, folder), files_(folder) {}

  std::vector<size_t> stored_shape(const std::string& name) const override {
    const StoredTensor* tensor = files_.find(name);
    return tensor != nullptr ? tensor->shape : std::vector<size_t>();
  }

  bool has_prefix(const std::string& prefix) const override {
    const auto next = files_.tensors().lower_bound(prefix);
    return next != files_.tensors().end() && next->first.starts_with(prefix);
  }

  WeightFormat format_of(const WeightSpec& weight) const override { return layout_of(weight).format; }

  MatrixBlock read(const WeightSpec& weight, Range rows, Range columns) const override {
    return read_layout(layout_of(weight), weight, rows, columns);
  }

  std::vector<std::string> tensors_besides(std::span<const WeightSpec> weights) const override {
    std::set<const StoredTensor*> used;
    bool is_quantized = quantization_.is_quantized();
    for (const WeightSpec& weight : weights) {
      const StoredLayout layout = layout_of(weight);
      used.insert({layout.codes, layout.scales, layout.biases, layout.row_scales, layout.shape});
      is_quantized |= !layout.format.is_plain();
    }
    std::vector<std::string> others;
    for (const auto& [name, tensor] : files_.tensors()) {
      if (!used.contains(&tensor) && !(is_quantized && is_activation_scale(name))) others.push_back(name);
    }
    return others;
  }

 private:
  StoredLayout layout_of(const WeightSpec& weight) const {
    return find_layout(files_, weight, quantization_.has_blocks());
  }

  QuantizationConfig quantization_;
  SafetensorsFolder files_;
};

}  // namespace

std::unique_ptr<WeightSource> open_stored_weights(const std::filesystem::path& folder, const Config& config) {
  return std::make_unique<StoredWeights>(folder, config);
}

}  // namespace yoke
