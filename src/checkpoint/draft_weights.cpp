#include "checkpoint/draft_weights.h"

#include "checkpoint/forwarded_weights.h"

namespace yoke {
namespace {

constexpr std::string_view kDraftPrefix = "draft/";

}  // namespace

WeightSpec of_draft(WeightSpec weight) {
  weight.name.insert(0, kDraftPrefix);
  return weight;
}

std::unique_ptr<WeightSource> join_with_draft(std::unique_ptr<WeightSource> model,
                                              std::unique_ptr<WeightSource> draft) {
  const std::shared_ptr<const WeightSource> first = std::move(model), second = std::move(draft);
  return std::make_unique<ForwardedWeights>([first, second](std::string& name) -> const WeightSource& {
    if (!name.starts_with(kDraftPrefix)) return *first;
    name.erase(0, kDraftPrefix.size());
    return *second;
  });
}

std::unique_ptr<WeightSource> view_of_draft(const WeightSource& joined) {
  return std::make_unique<ForwardedWeights>([&joined](std::string& name) -> const WeightSource& {
    name.insert(0, kDraftPrefix);
    return joined;
  });
}

}  // namespace yoke
