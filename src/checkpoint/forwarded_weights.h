#pragma once

#include <functional>
#include <utility>

#include "checkpoint/weight_source.h"

namespace yoke {

// Passes each question on to some source, perhaps under another name.
class ForwardedWeights : public WeightSource {
 public:
  using Redirect = std::function<const WeightSource&(std::string& name)>;

  explicit ForwardedWeights(Redirect redirect) : redirect_(std::move(redirect)) {}

  std::vector<size_t> stored_shape(const std::string& name) const override {
    const auto [source, own] = find({name});
    return source.stored_shape(own.name);
  }
  bool has_prefix(const std::string& prefix) const override {
    const auto [source, own] = find({prefix});
    return source.has_prefix(own.name);
  }
  WeightFormat format_of(const WeightSpec& weight) const override {
    const auto [source, own] = find(weight);
    return source.format_of(own);
  }
  MatrixBlock read(const WeightSpec& weight, Range rows, Range columns) const override {
    const auto [source, own] = find(weight);
    return source.read(own, rows, columns);
  }
  float largest_magnitude(const WeightSpec& weight, Range rows) const override {
    const auto [source, own] = find(weight);
    return source.largest_magnitude(own, rows);
  }
  std::optional<RandomRecipe> random_recipe(const WeightSpec& weight) const override {
    const auto [source, own] = find(weight);
    return source.random_recipe(own);
  }
  std::vector<std::string> tensors_besides(std::span<const WeightSpec> weights) const override {
    return find({}).first.tensors_besides(weights);
  }

 private:
  std::pair<const WeightSource&, WeightSpec> find(WeightSpec weight) const {
    const WeightSource& source = redirect_(weight.name);
    return {source, std::move(weight)};
  }

  Redirect redirect_;
};

}  // namespace yoke
