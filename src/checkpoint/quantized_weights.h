#pragma once

#include <map>
#include <memory>

#include "checkpoint/weight_source.h"

namespace yoke {

// By weight name, the largest magnitude of each matrix in it: one, or one for each stacked expert.
using Magnitudes = std::map<std::string, std::vector<float>>;

// Whether quantising to `format` changes a weight that is stored as `stored`. Routers, vectors, matrices that are
// already as narrow and those whose rows are not whole groups stay as they are.
bool is_quantized_on_load(const WeightSpec& weight, WeightFormat stored, WeightFormat format);

// What quantising `weights` to `format` must know of the whole tensors. The head measures it once, so that ranks read
// only their own slices and still agree. Logs which matrices will stay as they are.
Magnitudes measure_magnitudes(const WeightSource& source, std::span<const WeightSpec> weights, WeightFormat format);

// Quantises the slices of `source` as they are read.
std::unique_ptr<WeightSource> quantize_on_load(std::shared_ptr<const WeightSource> source, WeightFormat format,
                                               Magnitudes magnitudes);

}  // namespace yoke
