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

std::vector<Target> targets();
std::vector<WeightFormat> weight_formats();
// As --quantize spells them. The empty one leaves the weights as they are.
std::vector<std::string> quantizations();

}  // namespace yoke
