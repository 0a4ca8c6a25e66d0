#include "checkpoint/dialects/stored_layout.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>

#include "base/error.h"
#include "checkpoint/dialects/quantization_config.h"

namespace yoke {
namespace {

using Shape = std::vector<size_t>;

size_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies<>());
}

size_t last_extent(const StoredTensor& tensor) { return tensor.shape.empty() ? 0 : tensor.shape.back(); }

bool is_float(const StoredTensor& tensor) { return WeightFormat{scale_element(tensor)}.is_plain(); }

// The siblings of X.weight are named X.PART, and those of a fused stack of experts X are named X_PART.
class LayoutFinder {
 public:
  LayoutFinder(const SafetensorsFolder& files, const WeightSpec& weight, bool has_blocks)
      : files_(files),
        weight_(weight),
        has_blocks_(has_blocks),
        is_fused_(!weight.name.ends_with(".weight")),
        stem_(is_fused_ ? weight.name + "_" : weight.name.substr(0, weight.name.rfind('.') + 1)) {
    const auto& all = files.tensors();
    for (auto next = all.lower_bound(stem_); next != all.end() && next->first.starts_with(stem_); ++next) {
      siblings_.push_back(&next->second);
    }
  }

  StoredLayout find() && {
    refuse_features();
    const StoredTensor* codes = layout_.codes = is_fused_ ? files_.find(weight_.name) : sibling("weight");
    if (codes == nullptr) {
      find_packed();
    } else if (is_float(*codes)) {
      find_plain();
    } else if (codes->dtype == "F8_E4M3") {
      find_fp8();
    } else if (codes->dtype == "U32") {
      find_mlx();
    } else if (codes->dtype == "U8") {
      find_nvfp4("weight_scale_2", StoredLayout::RowScales::multiply);
    } else {
      fail("tensor {} is {}, which yoke does not implement; expected BF16, F16, F32, F8_E4M3, or packed U8 or U32",
           codes->name, codes->dtype);
    }
    if (weight_.is_vector() && !layout_.format.is_plain()) {
      fail("tensor {} is {}; expected BF16, F16 or F32, as only matrices can be quantised", layout_.codes->name,
           layout_.format.name());
    }
    return layout_;
  }

 private:
  const StoredTensor* sibling(std::string_view part) const {
    const auto found = std::ranges::find(siblings_, part, [&](const StoredTensor* tensor) {
      return std::string_view(tensor->name).substr(stem_.size());
    });
    return found == siblings_.end() ? nullptr : *found;
  }

  const StoredTensor& require(std::string_view part) const {
    if (const StoredTensor* tensor = sibling(part)) return *tensor;
    fail("tensor {} is {}, but the checkpoint in {} lacks its {}{}", layout_.codes->name, layout_.codes->dtype,
         files_.folder().string(), stem_, part);
  }

  Shape with_width(size_t width) const {
    Shape shape = weight_.shape;
    shape.back() = width;
    return shape;
  }

  // One row of `width` elements for each row of the weight.
  void check(const StoredTensor& tensor, size_t width, std::initializer_list<std::string_view> dtypes) const {
    if (std::ranges::count(dtypes, tensor.dtype) == 0) {
      fail("tensor {} is {}; expected {} for {}", tensor.name, tensor.dtype, fmt::join(std::span(dtypes), " or "),
           layout_.format.name());
    }
    if (tensor.shape != with_width(width)) {
      fail("tensor {} has shape {}, but config.json implies {} for {}", tensor.name, tensor.shape, with_width(width),
           layout_.format.name());
    }
  }

  // The size of a group, or 0 if `scales` cannot be those of equal groups.
  size_t group_of(const StoredTensor& scales) const {
    const size_t groups = last_extent(scales);
    return groups != 0 && weight_.columns() % groups == 0 ? weight_.columns() / groups : 0;
  }

  void set_format(WeightFormat format, size_t word_bytes) {
    layout_.format = format;
    if (format != kBlockFp8 && weight_.columns() % format.column_unit() != 0) {
      fail("tensor {} is {} in groups of {}, but config.json implies rows of {} values", layout_.codes->name,
           format.name(), format.group, weight_.columns());
    }
    check(*layout_.codes, format.code_bytes(weight_.columns()) / word_bytes, {layout_.codes->dtype});
  }

  void set_scales(const StoredTensor& scales, std::initializer_list<std::string_view> dtypes) {
    check(scales, weight_.columns() / layout_.format.group, dtypes);
    layout_.scales = &scales;
  }

  // One value for the tensor, for each stacked expert, for each half of a fused gate and up, or for each row.
  void set_row_scales(const StoredTensor& scales, StoredLayout::RowScales rule) {
    if (!is_float(scales)) fail("tensor {} is {}; expected F32, BF16 or F16", scales.name, scales.dtype);
    const auto without_ones = [](Shape shape) {
      while (!shape.empty() && shape.back() == 1) shape.pop_back();
      return shape;
    };
    const Shape found = without_ones(scales.shape), rows = without_ones(with_width(1));
    const size_t matrices = weight_.rows() / weight_.height();
    const bool has_halves = weight_.name.ends_with("gate_up_proj") && weight_.height() % 2 == 0;
    if (!found.empty() && found != rows && found != Shape{matrices} && !(has_halves && found == Shape{matrices, 2})) {
      fail("tensor {} has shape {}; expected one scale for each matrix or row of {}{}", scales.name, scales.shape,
           weight_.shape, layout_.format == kFp8 ? ", or blocks of 128 x 128 that config.json declares" : "");
    }
    layout_.row_scales = &scales;
    layout_.row_rule = rule;
  }

  void refuse_features() const {
    static constexpr std::array<std::pair<std::string_view, std::string_view>, 9> kFeatures = {{
        {"qweight", "AWQ and GPTQ"},
        {"weight_zero_point", "zero points"},
        {"weight_g_idx", "groups reordered by g_idx"},
        {"g_idx", "groups reordered by g_idx"},
        {"pre_quant_scale", "AWQ's scaling of inputs"},
        {"input_quantizer._pre_quant_scale", "AWQ's scaling of inputs"},
        {"bitmask", "sparse weights"},
        {"weight.absmax", "bitsandbytes"},
        {"SCB", "bitsandbytes"},
    }};
    for (const auto& [part, feature] : kFeatures) {
      if (sibling(part) != nullptr) {
        fail("the checkpoint has tensor {}{}, but yoke does not implement {}", stem_, part, feature);
      }
    }
  }

  void find_plain() {
    const StoredTensor& codes = *layout_.codes;
    if (codes.shape != weight_.shape) {
      fail("tensor {} has shape {}, but config.json implies {}", codes.name, codes.shape, weight_.shape);
    }
    for (const char* part : {"scales", "weight_scale", "weight_scale_inv", "scale_inv"}) {
      if (sibling(part) == nullptr) continue;
      fail("tensor {} is {}, yet has the scale {}{}; expected either codes or no scale", codes.name, codes.dtype, stem_,
           part);
    }
    layout_.format = codes.dtype == "BF16" ? kBf16 : codes.dtype == "F16" ? kF16 : kF32;
  }

  void find_fp8() {
    const StoredTensor* own = sibling("weight_scale");  // The spelling of ModelOpt and compressed-tensors.
    const StoredTensor& scales = own != nullptr ? *own : require(is_fused_ ? "scale_inv" : "weight_scale_inv");
    Shape grid = with_width(divide_up(weight_.columns(), kBlockFp8.group));
    if (grid.size() > 1) grid[grid.size() - 2] = divide_up(weight_.height(), kBlockFp8.group);
    const bool has_exponents = scales.dtype == "U8" || scales.dtype == "F8_E8M0";
    if (has_blocks_ && scales.shape == grid && scale_element(scales) != Element::none) {
      set_format(kBlockFp8, 1);
      layout_.scales = &scales;
    } else if (has_exponents) {
      set_format(kMxfp8, 1);
      set_scales(scales, {"U8", "F8_E8M0"});
    } else {
      set_format(kFp8, 1);
      // A grid of one is a misshapen grid, while a true scalar is a mixed checkpoint's.
      if (has_blocks_ && scales.shape.size() == grid.size() && element_count(scales.shape) == 1) {
        fail("tensor {} has shape {}, but blocks of 128 x 128 imply {}", scales.name, scales.shape, grid);
      }
      set_row_scales(scales, StoredLayout::RowScales::multiply);
    }
  }

  void find_nvfp4(std::string_view global, StoredLayout::RowScales rule) {
    const StoredTensor& scales = require("weight_scale");
    set_format(kNvfp4, 1);
    set_scales(scales, {"F8_E4M3"});
    set_row_scales(require(global), rule);
  }

  // The width of integer codes in 32-bit words.
  uint32_t integer_bits() const {
    const size_t total = last_extent(*layout_.codes) * 32, bits = total / weight_.columns();
    if (total % weight_.columns() != 0 || !is_affine_width(bits)) {
      fail("tensor {} has shape {}, but config.json implies {} at 2, 3, 4, 5, 6 or 8 bits, packed into 32",
           layout_.codes->name, layout_.codes->shape, weight_.shape);
    }
    return bits;
  }

  void set_affine(const StoredTensor& scales) {
    const uint32_t bits = integer_bits();
    if (!is_affine_group(group_of(scales))) {
      fail("tensor {} has shape {}; expected a scale for every 32, 64 or 128 of the {} values in a row", scales.name,
           scales.shape, weight_.columns());
    }
    set_format(affine_format(bits, group_of(scales), scale_element(scales)), 4);
    set_scales(scales, {"BF16", "F16", "F32"});
  }

  // As in mlx-lm, the shapes tell the mode, so a config's overrides for single modules need no reading.
  void find_mlx() {
    const StoredTensor& scales = require("scales");
    if (scales.dtype != "U8") {
      set_affine(scales);
      layout_.biases = &require("biases");
      return check(*layout_.biases, last_extent(scales), {scales.dtype});
    }
    set_format(integer_bits() == 8 ? kMxfp8 : group_of(scales) == kNvfp4.group ? kNvfp4 : kMxfp4, 4);
    set_scales(scales, {"U8"});
    if (const StoredTensor* global = sibling("global_scale"); global != nullptr && layout_.format == kNvfp4) {
      set_row_scales(*global, StoredLayout::RowScales::largest_magnitude);
    }
  }

  // The formats of compressed-tensors that are narrower than a byte, or packed like them.
  void find_packed() {
    layout_.codes = sibling("weight_packed");
    if (layout_.codes == nullptr) fail("the checkpoint in {} lacks tensor {}", files_.folder().string(), weight_.name);
    layout_.shape = sibling("weight_shape");
    const StoredTensor& scales = require("weight_scale");
    if (layout_.codes->dtype == "I32") return find_packed_integers(scales);
    if (layout_.codes->dtype != "U8") {
      fail("tensor {} is {}; expected U8 or I32", layout_.codes->name, layout_.codes->dtype);
    }
    if (scale_element(scales) != Element::e8m0)
      return find_nvfp4("weight_global_scale", StoredLayout::RowScales::divide);
    set_format(kMxfp4, 1);
    set_scales(scales, {"U8", "F8_E8M0"});
  }

  void find_packed_integers(const StoredTensor& scales) {
    if (scales.shape.size() == weight_.shape.size() && last_extent(scales) > 1) return set_affine(scales);
    set_format(affine_format(integer_bits(), std::max<size_t>(std::gcd(weight_.columns(), 128), 32)), 4);
    set_row_scales(scales, StoredLayout::RowScales::multiply);
  }

  const SafetensorsFolder& files_;
  const WeightSpec& weight_;
  bool has_blocks_, is_fused_;
  std::string stem_;
  std::vector<const StoredTensor*> siblings_;
  StoredLayout layout_;
};

}  // namespace

size_t StoredLayout::rows_per_scale(const WeightSpec& weight) const {
  return weight.rows() / element_count(row_scales->shape);
}

StoredLayout find_layout(const SafetensorsFolder& files, const WeightSpec& weight, bool has_blocks) {
  return LayoutFinder(files, weight, has_blocks).find();
}

Element scale_element(const StoredTensor& tensor) {
  if (tensor.dtype == "BF16") return Element::bf16;
  if (tensor.dtype == "F16") return Element::f16;
  if (tensor.dtype == "F32") return Element::f32;
  return tensor.dtype == "U8" || tensor.dtype == "F8_E8M0" ? Element::e8m0 : Element::none;
}

bool is_activation_scale(std::string_view name) {
  static constexpr std::array kEndings = {".input_scale",
                                          "_proj_input_scale",
                                          ".activation_scale",
                                          "_proj_activation_scale",
                                          ".input_global_scale",
                                          ".input_zero_point",
                                          ".output_scale",
                                          ".output_zero_point",
                                          ".q_scale",
                                          ".k_scale",
                                          ".v_scale",
                                          ".kv_scale",
                                          ".prob_scale",
                                          ".k_zero_point",
                                          ".v_zero_point"};
  return std::ranges::any_of(kEndings, [&](const char* ending) { return name.ends_with(ending); });
}

}  // namespace yoke
