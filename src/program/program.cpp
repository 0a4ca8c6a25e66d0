#include "program/program.h"

#include <set>

namespace yoke {

std::vector<WeightSpec> Program::weight_specs() const {
  std::vector<WeightSpec> specs;
  std::set<std::string_view> seen;
  const auto add = [&](const WeightSpec& spec) {
    if (seen.insert(spec.name).second) specs.push_back(spec);
  };
  for (const WeightSlice& matrix : matrices) add(matrix.spec);
  for (const VectorSlice& vector : vectors) add(vector.spec);
  return specs;
}

}  // namespace yoke
