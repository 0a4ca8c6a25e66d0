#include "backends/mlx/matrix.h"

#include <algorithm>

#include "backends/mlx/fusion.h"
#include "checkpoint/dialects/quantization_config.h"

namespace yoke::mlx {
namespace {

// Loading holds this much of a matrix besides its arrays.
constexpr size_t kPieceBytes = 8 << 20;
// MLX's quantised kernels take at least this many columns at a time.
constexpr size_t kLeastColumnUnit = 32;
constexpr std::byte kOneInE8m0{127};

bool is_mlx_affine(WeightFormat format) {
  return format.code == Element::integer && is_affine_width(format.bits) && is_affine_group(format.group) &&
         element_bytes(format.scale) >= 2;
}

// FP8 with a scale for each row is MXFP8 whose block scales are all one.
WeightFormat held_format(const WeightSlice& slice) {
  const WeightFormat format = slice.format;
  if (format == kFp8) return kMxfp8;
  if (format.is_plain() || format == kNvfp4 || format == kMxfp4 || format == kMxfp8 || is_mlx_affine(format)) {
    return format;
  }
  fail(
      "tensor {} is {}{}, for which MLX has no product; use --device cpu, or a checkpoint in plain floats, fp8 with a "
      "scale for each tensor or row, mxfp8, mxfp4, nvfp4 or affine in groups of 32, 64 or 128",
      slice.spec.name, format.name(), format.has_biases() ? fmt::format(" in groups of {}", format.group) : "");
}

std::optional<mx::Dtype> float_type(Element element) {
  if (element == Element::f32) return mx::float32;
  if (element == Element::f16) return mx::float16;
  if (element == Element::bf16) return mx::bfloat16;
  return std::nullopt;
}

mx::array allocate_rows(mx::Shape leading_axes, size_t row_bytes, mx::Dtype type) {
  leading_axes.push_back(extent(row_bytes / type.size()));
  return allocate(std::move(leading_axes), type);
}

// Writes `count` rows, and makes them as long as the array's with `filler`.
void fill_rows(mx::array& array, size_t first, size_t count, std::span<const std::byte> bytes, std::byte filler = {}) {
  const size_t given = bytes.size() / count, stride = array.shape(-1) * array.itemsize();
  for (size_t row = 0; row < count; ++row) {
    std::byte* begin = array.data<std::byte>() + (first + row) * stride;
    std::fill(std::ranges::copy(bytes.subspan(row * given, given), begin).out, begin + stride, filler);
  }
}

}  // namespace

std::optional<mx::Dtype> natural_type(WeightFormat format) {
  return float_type(format.has_biases() ? format.scale : format.code);
}

Matrix::Matrix(const WeightSlice& first, const mx::Shape& leading_axes)
    : format_(held_format(first)),
      mode_(format_.is_plain()     ? ""
            : format_.has_biases() ? "affine"
                                   : format_.name()),
      columns_(first.columns.size()),
      padded_columns_(format_.is_plain() ? columns_
                                         : round_up(columns_, std::max<size_t>(format_.group, kLeastColumnUnit))),
      is_router_(first.spec.role == WeightRole::router),
      codes_(allocate_rows(leading_axes, format_.code_bytes(padded_columns_),
                           float_type(format_.code).value_or(mx::uint32))) {
  const auto allocate_scales = [&] {
    return allocate_rows(leading_axes, format_.scale_bytes(padded_columns_),
                         float_type(format_.scale).value_or(mx::uint8));
  };
  if (!format_.is_plain()) scales_ = allocate_scales();
  if (format_.has_biases()) biases_ = allocate_scales();
}

Matrix::Matrix(const WeightSlice& slice, const WeightSource& source) : Matrix(slice, shape(slice.row_count())) {
  load(std::array{&slice}, source);
}

Matrix::Matrix(std::span<const WeightSlice* const> stack, const WeightSource& source)
    : Matrix(*stack[0], shape(stack.size(), stack[0]->row_count())) {
  load(stack, source);
}

// A row of codes is a bit stream from the least significant bit, and so are MLX's little-endian words.
void Matrix::load(std::span<const WeightSlice* const> slices, const WeightSource& source) {
  std::vector<float> row_scales;
  const size_t piece_rows = divide_up(kPieceBytes, std::max<size_t>(format_.row_bytes(columns_), 1));
  for (const WeightSlice* slice : slices) {
    for (size_t first = 0; first < rows(); first += piece_rows) {
      const MatrixBlock piece = slice->read(source, {first, std::min(first + piece_rows, rows())});
      const size_t done = row_scales.size();
      fill_rows(codes_, done, piece.rows, piece.codes);
      if (scales_) fill_rows(*scales_, done, piece.rows, piece.scales, format_ == kMxfp8 ? kOneInE8m0 : std::byte{});
      if (biases_) fill_rows(*biases_, done, piece.rows, piece.biases);
      row_scales.insert(row_scales.end(), piece.row_scales.begin(), piece.row_scales.end());
    }
  }
  if (std::ranges::any_of(row_scales, [](float scale) { return scale != 1; })) {
    row_scales_ = mx::array(row_scales.begin(), codes_.ndim() == 2 ? shape(rows()) : shape(slices.size(), 1, rows()));
  }
  // Otherwise MLX would widen a router's floats in every Step.
  if (is_router_ && biases_) scales_ = widened(*scales_), biases_ = widened(*biases_);
  if (is_router_ && !scales_) codes_ = widened(codes_);
  if (!scales_) transposed_ = mx::swapaxes(codes_, -1, -2);
}

// Given two different 16-bit types, MLX would widen the whole matrix to FP32. So narrow inputs take the weight's type.
mx::array Matrix::as_input(const mx::array& in) const {
  const bool is_wide = is_router_ || in.dtype() == mx::float32;
  mx::array input = mx::astype(in, is_wide ? mx::float32 : natural_type(format_).value_or(in.dtype()));
  if (padded_columns_ == columns_) return input;
  return mx::pad(input, {extent(in.ndim() - 1)}, {0}, shape(padded_columns_ - columns_));
}

mx::array Matrix::multiply(const mx::array& in) const {
  if (rows() == 0) return mx::zeros({in.shape(0), 0}, in.dtype());
  mx::array out = scales_ ? mx::quantized_matmul(as_input(in), codes_, *scales_, biases_, /*transpose=*/true,
                                                 extent(format_.group), extent(format_.bits), mode_)
                          : mx::matmul(as_input(in), *transposed_);
  if (row_scales_) out = scaled(out, *row_scales_);
  return is_router_ ? out : mx::astype(out, in.dtype());
}

mx::array Matrix::multiply(const mx::array& in, const mx::array& indices, bool are_sorted) const {
  if (!scales_ && in.dtype() != mx::float32 && mx::default_device() == mx::Device::cpu) {
    return mx::astype(multiply(widened(in), indices, are_sorted), in.dtype());  // There it gathers only FP32.
  }
  mx::array out = scales_ ? mx::gather_qmm(as_input(in), codes_, *scales_, biases_, {}, indices, /*transpose=*/true,
                                           extent(format_.group), extent(format_.bits), mode_, {}, are_sorted)
                          : mx::gather_mm(as_input(in), *transposed_, {}, indices, are_sorted);
  if (row_scales_) out = scaled(out, mx::take(*row_scales_, indices, 0));
  return mx::astype(out, in.dtype());
}

mx::array Matrix::look_up(const mx::array& indices, mx::Dtype type) const {
  const auto rows_of = [&](const mx::array& array) { return mx::take(array, indices, 0); };
  mx::array out = rows_of(codes_);
  if (scales_) {
    mx::array scales = rows_of(*scales_);
    std::optional<mx::array> biases;
    if (biases_) biases = rows_of(*biases_);
    // MLX decodes affine codes in the type of their scales.
    if (biases && type == mx::float32) scales = widened(scales), biases = widened(*biases);
    out = mx::dequantize(out, scales, biases, extent(format_.group), extent(format_.bits), mode_, {}, type);
    out = part_of(out, 1, {0, columns_});
  }
  if (row_scales_) out = scaled(mx::astype(out, type), mx::expand_dims(rows_of(*row_scales_), 1));
  return mx::astype(out, type);
}

}  // namespace yoke::mlx
