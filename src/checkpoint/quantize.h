#pragma once

#include <string_view>

#include "checkpoint/matrix_block.h"

namespace yoke {

inline constexpr const char* kQuantizationNames = "fp8, nvfp4, mxfp4, affine4 or affine8";

// NVFP4's global scale is a tensor's largest magnitude divided by this.
inline constexpr float kNvfp4Range = 6 * 448;

// The format that --quantize names. Throws UsageError.
WeightFormat parse_quantization(std::string_view name);

// Whether the format scales by the largest magnitude of the whole tensor.
bool has_global_scale(WeightFormat format);

// `format` as it applies to values stored as `stored`: affine scales keep the tensor's float type, as MLX expects.
WeightFormat quantized_format(WeightFormat stored, WeightFormat format);

// The block's values must be finite, and its columns whole groups. `largest` is the largest magnitude of the whole
// tensor, if the format needs it. Each group gets the scale with the least squared error among a few candidates, and
// depends on no other group, so a slice of the result is the result of the slice.
MatrixBlock quantize(const MatrixBlock& block, WeightFormat format, float largest);

}  // namespace yoke
