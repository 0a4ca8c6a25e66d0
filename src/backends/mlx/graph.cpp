#include "backends/mlx/graph.h"

namespace yoke::mlx {
namespace {

std::vector<float> reciprocals(std::vector<float> values) {
  for (float& value : values) value = 1 / value;
  return values;
}

std::vector<int32_t> positions_of(const Step& step) {
  std::vector<int32_t> positions;
  for (const SequenceStep& sequence : step.sequences) {
    for (size_t i = 0; i < sequence.tokens.size(); ++i) positions.push_back(extent(sequence.position + i));
  }
  return positions;
}

}  // namespace

Periods::Periods(const Rotation& rotation)
    : values(array_of(reciprocals(rotation.frequencies))),
      exact(reciprocals(reciprocals(rotation.frequencies)) == rotation.frequencies) {}

Resident::Resident(const Program& source_program, const WeightSource& weights, const BackendOptions& options,
                   std::unique_ptr<Link> own_link)
    : program(source_program), type(options.precise ? mx::float32 : mx::bfloat16), link(std::move(own_link)) {
  for (const WeightSlice& slice : program.matrices) matrices.emplace_back(slice, weights);
  for (const VectorSlice& slice : program.vectors) {
    vectors.emplace_back(slice.read(weights).begin(), shape(slice.size()), type);
  }
  for (const Rotation& rotation : program.rotations) periods.emplace_back(rotation);
}

Graph::Graph(Resident& own_resident, const Step& own_step)
    : resident(own_resident),
      step(own_step),
      positions(array_of(positions_of(step))),
      values_(resident.program.values.size()) {
  for (const SequenceStep& sequence : step.sequences) output_rows += sequence.output_rows();
}

mx::Shape Graph::shape_of(Value id) const {
  const ValueType& value = resident.program[id];
  return shape(value.rows == Rows::tokens ? positions.size() : output_rows, value.width);
}

}  // namespace yoke::mlx
