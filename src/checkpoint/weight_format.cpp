#include "checkpoint/weight_format.h"

#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/floats.h"

namespace yoke {
namespace {

template <class T>
T load(const std::byte* data, size_t index) {
  T value;
  std::memcpy(&value, data + index * sizeof value, sizeof value);
  return value;
}

template <class T>
void save(std::byte* data, size_t index, T value) {
  std::memcpy(data + index * sizeof value, &value, sizeof value);
}

}  // namespace

size_t WeightFormat::scale_bytes(size_t columns) const {
  return group == 0 ? 0 : divide_up(columns, group) * element_bytes(scale);
}

std::string WeightFormat::name() const {
  switch (code) {
    case Element::f32:
      return "f32";
    case Element::f16:
      return "f16";
    case Element::bf16:
      return "bf16";
    case Element::e4m3:
      return group == 0 ? "fp8" : scale == Element::e8m0 ? "mxfp8" : "block fp8";
    case Element::e2m1:
      return scale == Element::e8m0 ? "mxfp4" : "nvfp4";
    default:
      return fmt::format("affine{}", bits);
  }
}

size_t element_bytes(Element type) {
  return type == Element::f32 ? 4 : type == Element::f16 || type == Element::bf16 ? 2 : 1;
}

float read_element(Element type, const std::byte* data, size_t index) {
  switch (type) {
    case Element::f32:
      return load<float>(data, index);
    case Element::f16:
      return float_from_f16(load<uint16_t>(data, index));
    case Element::bf16:
      return float_from_bf16(load<uint16_t>(data, index));
    case Element::e4m3:
      return float_from_e4m3(load<uint8_t>(data, index));
    case Element::e8m0:
      return std::ldexp(1.0F, load<uint8_t>(data, index) - 127);
    default:
      fail("element type {} does not fill whole bytes", static_cast<int>(type));
  }
}

void write_element(Element type, std::byte* data, size_t index, float value) {
  switch (type) {
    case Element::f32:
      return save(data, index, value);
    case Element::f16:
      return save(data, index, f16_from_float(value));
    case Element::bf16:
      return save(data, index, bf16_from_float(value));
    case Element::e4m3:
      return save(data, index, e4m3_from_float(value));
    case Element::e8m0:
      return save(data, index, static_cast<uint8_t>(std::bit_cast<uint32_t>(value) >> 23));
    default:
      fail("element type {} does not fill whole bytes", static_cast<int>(type));
  }
}

}  // namespace yoke
