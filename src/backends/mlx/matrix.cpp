#include "backends/mlx/matrix.h"

#include <algorithm>
#include "checkpoint/dialects/quantization_config.h"

namespace yoke::mlx {
namespace {

// Loading holds this much of a matrix besides its arrays.
constexpr size_t kPieceBytes = 8 << 20;

bool is_mlx_affine(WeightFormat format) {
  return format.code == Element::integer && is_affine_width(format.bits) && is_affine_group(format.group) &&
         element_bytes(format.scale) >= 2;
}

std::string mode_of(const WeightSlice& slice) {
  const WeightFormat format = slice.format;
  if (format.is_plain()) return "";
  if (format != kNvfp4 && format != kMxfp4 && !is_mlx_affine(format)) {
    fail(
        "tensor {} is {}{}; the mlx device runs plain weights, nvfp4, mxfp4 and affine in groups of 32, 64 or 128, so "
        "use --device cpu",
        slice.spec.name, format.name(), format.group == 0 ? "" : fmt::format(" in groups of {}", format.group));
  }
  if (slice.columns.size() % format.group != 0) {
    fail("tensor {} has {} columns of {}; the mlx device needs whole groups of {}, so use --device cpu",
         slice.spec.name, slice.columns.size(), format.name(), format.group);
  }
  return format.has_biases() ? "affine" : format.name();
}

mx::Dtype type_of(Element element, mx::Dtype if_packed) {
  return element == Element::f32    ? mx::float32
         : element == Element::f16  ? mx::float16
         : element == Element::bf16 ? mx::bfloat16
                                    : if_packed;
}

mx::array allocate(size_t rows, size_t row_bytes, mx::Dtype type) {
  return mx::array(mx::allocator::malloc(rows * row_bytes), shape(rows, row_bytes / type.size()), type);
}

void fill_rows(mx::array& array, size_t first_row, const std::vector<std::byte>& bytes) {
  std::ranges::copy(bytes, array.data<std::byte>() + first_row * array.shape(1) * array.itemsize());
}

}  // namespace

// A row of codes is a bit stream from the least significant bit, and so are MLX's little-endian words.
Matrix::Matrix(const WeightSlice& slice, const WeightSource& source)
    : format_(slice.format),
      mode_(mode_of(slice)),
      codes_(allocate(slice.row_count(), format_.code_bytes(slice.columns.size()), type_of(format_.code, mx::uint32))) {
  const size_t columns = slice.columns.size();
  const auto allocate_scales = [&] {
    return allocate(rows(), format_.scale_bytes(columns), type_of(format_.scale, mx::uint8));
  };
  if (!format_.is_plain()) scales_ = allocate_scales();
  if (format_.has_biases()) biases_ = allocate_scales();

  std::vector<float> row_scales;
  const size_t piece_rows = divide_up(kPieceBytes, std::max<size_t>(format_.row_bytes(columns), 1));
  for (size_t first = 0; first < rows(); first += piece_rows) {
    const MatrixBlock piece = slice.read(source, {first, std::min(first + piece_rows, rows())});
    fill_rows(codes_, first, piece.codes);
    if (scales_) fill_rows(*scales_, first, piece.scales);
    if (biases_) fill_rows(*biases_, first, piece.biases);
    row_scales.insert(row_scales.end(), piece.row_scales.begin(), piece.row_scales.end());
  }
  if (std::ranges::any_of(row_scales, [](float scale) { return scale != 1; })) row_scales_ = array_of(row_scales);
}

mx::array Matrix::multiply(const mx::array& in) const {
  if (rows() == 0) return mx::zeros({in.shape(0), 0}, in.dtype());
  // Given two different 16-bit types, MLX would widen the whole matrix to FP32. So narrow inputs take the weight's
  // type.
  const mx::Dtype stored = !scales_ ? codes_.dtype() : biases_ ? scales_->dtype() : in.dtype();
  const mx::array input = in.dtype() == mx::float32 ? in : mx::astype(in, stored);
  mx::array out = scales_ ? mx::quantized_matmul(input, codes_, *scales_, biases_, /*transpose=*/true,
                                                 extent(format_.group), extent(format_.bits), mode_)
                          : mx::matmul(input, mx::transpose(codes_));
  if (row_scales_) out = out * *row_scales_;
  return mx::astype(out, in.dtype());
}

mx::array Matrix::look_up(const mx::array& indices, mx::Dtype type) const {
  // On CPUs MLX decodes codes four words at a time, and fails on an odd number of nvfp4's groups, which have two.
  if (format_ == kNvfp4 && indices.size() * scales_->shape(1) % 2 != 0) {
    return part_of(look_up(mx::pad(indices, std::pair{0, 1}), type), 0, {0, indices.size()});
  }
  const auto rows_of = [&](const mx::array& array) { return mx::take(array, indices, 0); };
  mx::array out = rows_of(codes_);
  if (scales_) {
    mx::array scales = rows_of(*scales_);
    std::optional<mx::array> biases;
    if (biases_) {  // MLX decodes these in the type of their scales.
      scales = mx::astype(scales, mx::float32);
      biases = mx::astype(rows_of(*biases_), mx::float32);
    }
    out = mx::dequantize(out, scales, biases, extent(format_.group), extent(format_.bits), mode_, {}, mx::float32);
  }
  if (row_scales_) out = out * mx::expand_dims(rows_of(*row_scales_), 1);
  return mx::astype(out, type);
}

}  // namespace yoke::mlx
