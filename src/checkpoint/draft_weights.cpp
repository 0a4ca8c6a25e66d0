#include "checkpoint/draft_weights.h"

#include <functional>

namespace yoke {
namespace {

constexpr std::string_view kDraftPrefix = "draft/";

// Passes each question on to some source, under another name.
class Redirection final : public WeightSource {
 public:
  using Redirect = std::function<const WeightSource&(std::string& name)>;

  explicit Redirection(Redirect redirect) : redirect_(std::move(redirect)) {}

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

}  // namespace

WeightSpec of_draft(WeightSpec weight) {
  weight.name.insert(0, kDraftPrefix);
  return weight;
}

std::unique_ptr<WeightSource> join_with_draft(std::unique_ptr<WeightSource> model,
                                              std::unique_ptr<WeightSource> draft) {
  const std::shared_ptr<const WeightSource> first = std::move(model), second = std::move(draft);
  return std::make_unique<Redirection>([first, second](std::string& name) -> const WeightSource& {
    if (!name.starts_with(kDraftPrefix)) return *first;
    name.erase(0, kDraftPrefix.size());
    return *second;
  });
}

std::unique_ptr<WeightSource> view_of_draft(const WeightSource& joined) {
  return std::make_unique<Redirection>([&joined](std::string& name) -> const WeightSource& {
    name.insert(0, kDraftPrefix);
    return joined;
  });
}

}  // namespace yoke
