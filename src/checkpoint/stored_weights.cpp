#include "checkpoint/stored_weights.h"

#include <fmt/ranges.h>

#include <set>

#include "base/error.h"
#include "checkpoint/safetensors.h"

namespace yoke {
namespace {

class StoredWeights final : public WeightSource {
 public:
  explicit StoredWeights(const std::filesystem::path& folder) : files_(folder) {}

  std::vector<size_t> stored_shape(const std::string& name) const override {
    const StoredTensor* tensor = files_.find(name);
    return tensor != nullptr ? tensor->shape : std::vector<size_t>();
  }

  bool has_prefix(const std::string& prefix) const override {
    const auto next = files_.tensors().lower_bound(prefix);
    return next != files_.tensors().end() && next->first.starts_with(prefix);
  }

  WeightFormat format_of(const WeightSpec& weight) const override {
    const StoredTensor* tensor = files_.find(weight.name);
    if (tensor == nullptr) fail("the checkpoint in {} lacks tensor {}", files_.folder().string(), weight.name);
    if (tensor->dtype != "BF16" && tensor->dtype != "F16" && tensor->dtype != "F32") {
      fail("tensor {} is {}; expected BF16, F16 or F32", weight.name, tensor->dtype);
    }
    if (tensor->shape != weight.shape) {
      fail("tensor {} has shape {}, but config.json implies {}", weight.name, tensor->shape, weight.shape);
    }
    return tensor->dtype == "BF16" ? kBf16 : tensor->dtype == "F16" ? kF16 : kF32;
  }

  MatrixBlock read(const WeightSpec& weight, Range rows, Range columns) const override {
    MatrixBlock block(format_of(weight), rows.size(), columns.size());
    files_.find(weight.name)
        ->read(block.format.code_bytes(weight.columns()), rows, columns.scaled(block.format.bits / 8), block.codes);
    return block;
  }

  std::vector<std::string> tensors_besides(std::span<const WeightSpec> weights) const override {
    std::set<std::string_view> used;
    for (const WeightSpec& weight : weights) used.insert(weight.name);
    std::vector<std::string> others;
    for (const auto& [name, tensor] : files_.tensors()) {
      if (!used.contains(name)) others.push_back(name);
    }
    return others;
  }

 private:
  SafetensorsFolder files_;
};

}  // namespace

std::unique_ptr<WeightSource> open_stored_weights(const std::filesystem::path& folder, const Config& config) {
  for (const char* key : {"quantization_config", "quantization"}) {
    if (config.has(key)) config.refuse(key, "yoke reads BF16, F16 and F32 checkpoints");
  }
  return std::make_unique<StoredWeights>(folder);
}

}  // namespace yoke
