// What the comparisons with the oracle run on. Another back end links the same tests with its own targets.cpp.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "program/backend.h"

namespace yoke {

using BackendFactory =
    std::function<std::unique_ptr<Backend>(const Program&, const WeightSource&, const BackendOptions&, Group&)>;

// One way to run a back end.
struct Target {
  std::string name;
  BackendFactory make;
  bool precise;
  size_t threads;
};

inline std::vector<WeightFormat> every_kind_of_format() {
  return {kF32,
          kF16,
          kBf16,
          kFp8,
          kBlockFp8,
          kMxfp8,
          kNvfp4,
          kMxfp4,
          affine_format(2, 128),
          affine_format(3, 32, Element::f32),
          affine_format(4),
          affine_format(5, 64, Element::f16),
          affine_format(6, 32),
          affine_format(8, 128, Element::f16)};
}

std::vector<Target> targets();
std::vector<WeightFormat> weight_formats();
// As --quantize spells them. The empty one leaves the weights as they are.
std::vector<std::string> quantizations();

}  // namespace yoke
