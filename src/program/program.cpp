#include "program/program.h"

#include <set>

namespace yoke {

Range Program::indices_of(ProgramPart part) const {
  const size_t boundary = operations.size() - drafter_operations;
  return part == ProgramPart::model ? Range{0, boundary} : Range{boundary, operations.size()};
}

std::span<const Operation> Program::operations_of(ProgramPart part) const {
  return std::span(operations).subspan(indices_of(part).begin, indices_of(part).size());
}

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
