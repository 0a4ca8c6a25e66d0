#include "backends/mlx/graph.h"

namespace yoke::mlx {
namespace {

std::vector<int32_t> positions_of(const Step& step) {
  std::vector<int32_t> positions;
  for (const SequenceStep& sequence : step.sequences) {
    for (size_t i = 0; i < sequence.tokens.size(); ++i) positions.push_back(extent(sequence.position + i));
  }
  return positions;
}

}  // namespace

void TokenInput::fill(std::span<const TokenId> tokens) {
  for (size_t i = 0; i < tokens.size(); ++i) {
    is_own.data<bool>()[i] = own.contains(tokens[i]);
    indices.data<uint32_t>()[i] = own.contains(tokens[i]) ? tokens[i] - own.begin : 0;
  }
}

Graph::Graph(Resident& own_resident, const Step& own_step)
    : resident(own_resident),
      step(own_step),
      positions(array_of(positions_of(step))),
      values_(resident.program.values.size()) {
  for (const SequenceStep& sequence : step.sequences) {
    spans.push_back(Range{0, sequence.tokens.size()}.shifted(spans.empty() ? 0 : spans.back().end));
    output_rows += sequence.output_rows();
    arrays.states.push_back(resident.cache.state_before(sequence, step.part));
    arrays.replays.emplace_back();
  }
}

mx::array Graph::unrounded(Value id, mx::Shape wanted) const {
  if (mx::default_device() != mx::Device::cpu) return mx::reshape(any_shape(id), std::move(wanted));
  const auto found = unrounded_.find(id);
  return mx::reshape(found != unrounded_.end() ? found->second : mx::astype(any_shape(id), mx::float32),
                     std::move(wanted));
}

void Graph::set_unrounded(Value id, const mx::array& array) {
  set(id, mx::astype(array, resident.type));
  unrounded_.insert_or_assign(id, array);
}

StepArrays build_graph(Resident& resident, const Step& step) {
  resident.cache.reserve(step);
  Graph g(resident, step);
  const auto add_unless_empty = [&](const auto& operation) {
    if constexpr (requires { operation.out; }) {
      if (g.rows(operation.out) == 0) return;
    }
    add(g, operation);
  };
  const Range part = resident.program.indices_of(step.part);
  for (size_t i = part.begin; i < part.end; ++i) {
    std::visit(add_unless_empty, resident.program.operations[i]);
    for (const Value value : resident.last_reads[i]) g.forget(value);
  }
  for (const State& state : g.arrays.states) {
    g.arrays.outputs.insert(g.arrays.outputs.end(), state.begin(), state.end());
  }
  return std::move(g.arrays);
}

}  // namespace yoke::mlx
