#pragma once

#include <string_view>

#include "checkpoint/matrix_block.h"

namespace yoke {

// The format that --quantize names. Throws UsageError.
WeightFormat parse_quantization(std::string_view name);

// Whether the format scales by the largest magnitude of the whole tensor.
bool has_global_scale(WeightFormat format);

// The block's columns must be whole groups. `largest` is the largest magnitude of the whole tensor, if the format
// needs it.
MatrixBlock quantize(const MatrixBlock& block, WeightFormat format, float largest);

}  // namespace yoke
