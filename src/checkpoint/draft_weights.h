// A draft model's weights are loaded, quantised and shipped with the model's, under names of their own.
#pragma once

#include <memory>

#include "checkpoint/weight_source.h"

namespace yoke {

// The name that a weight of the draft model has among the joined ones.
WeightSpec of_draft(WeightSpec weight);

// Its tensors_besides() are the model's alone.
std::unique_ptr<WeightSource> join_with_draft(std::unique_ptr<WeightSource> model, std::unique_ptr<WeightSource> draft);

// The draft model's part of `joined`, under its own names.
std::unique_ptr<WeightSource> view_of_draft(const WeightSource& joined);

}  // namespace yoke
