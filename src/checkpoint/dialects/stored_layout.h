#pragma once

#include <string_view>

#include "checkpoint/safetensors.h"
#include "checkpoint/weight_source.h"

namespace yoke {

// Which tensors hold a weight, and how they make up the formula of WeightFormat.
struct StoredLayout {
  enum class RowScales : uint8_t { multiply, divide, largest_magnitude };

  WeightFormat format;
  const StoredTensor* codes = nullptr;
  // Integer codes without biases have zero as their middle code, and without scales have scales of one. Block FP8 has
  // one row of scales for 128 rows of codes.
  const StoredTensor *scales = nullptr, *biases = nullptr;
  const StoredTensor* row_scales = nullptr;  // Its values share out the weight's rows evenly, in order.
  RowScales row_rule = RowScales::multiply;
  const StoredTensor* shape = nullptr;  // compressed-tensors' note of the unpacked shape.

  // How many rows share a value of `row_scales`.
  size_t rows_per_scale(const WeightSpec& weight) const;
};

// Tells a weight's dialect from its dtype and its siblings, without reading data. Throws if a tensor is missing or
// misshapen, or the format is one that we do not implement. `has_blocks` is whether the config declares block FP8.
StoredLayout find_layout(const SafetensorsFolder& files, const WeightSpec& weight, bool has_blocks);

// The element type of a tensor of floats or of E8M0 exponents, or else none.
Element scale_element(const StoredTensor& tensor);

// Whether a tensor of a quantised checkpoint serves only engines that also quantise activations or the KV cache.
bool is_activation_scale(std::string_view name);

}  // namespace yoke
