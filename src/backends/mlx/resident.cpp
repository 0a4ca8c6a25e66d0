#include "backends/mlx/resident.h"

#include <algorithm>

#include "backends/mlx/delta_rule.h"

namespace yoke::mlx {
namespace {

std::vector<float> reciprocals(std::vector<float> values) {
  for (float& value : values) value = 1 / value;
  return values;
}

// F16 where the checkpoint is, which spares two conversions for each product. Products with floating-point codes are
// scaled afterwards, and need the range of BF16.
mx::Dtype choose_narrow_type(const Program& program, Group& group, const Link& link) {
  if (group.size() > 1 && !link.is_lazy()) return mx::bfloat16;
  constexpr uint8_t kWantsF16 = 1, kWantsBf16 = 2;
  std::vector<uint8_t> wishes(group.size());
  for (const WeightSlice& slice : program.matrices) {
    const mx::Dtype type = natural_type(slice.format).value_or(mx::bfloat16);
    wishes[group.rank()] |= type == mx::float16 ? kWantsF16 : type == mx::bfloat16 ? kWantsBf16 : 0;
  }
  if (group.size() > 1) {  // The ranks exchange activations as they are, so they must agree.
    std::vector<size_t> offsets(group.size() + 1);
    for (size_t i = 0; i < offsets.size(); ++i) offsets[i] = i;
    group.all_gather({0, group.size()}, std::as_writable_bytes(std::span(wishes)), offsets);
  }
  return std::ranges::max(wishes) == kWantsF16 ? mx::float16 : mx::bfloat16;
}

std::vector<ExpertBank> load_banks(const Program& program, const op::Experts& experts, const WeightSource& weights) {
  using Expert = op::Experts::Expert;
  const auto formats_of = [&](size_t index) {
    const Expert& expert = experts.experts[index];
    return std::array{program[expert.gate].format, program[expert.up].format, program[expert.down].format};
  };
  std::vector<std::vector<size_t>> kinds;
  for (size_t i = 0; i < experts.experts.size(); ++i) {
    const auto same = std::ranges::find(kinds, formats_of(i), [&](const auto& kind) { return formats_of(kind[0]); });
    (same == kinds.end() ? kinds.emplace_back() : *same).push_back(i);
  }
  std::vector<ExpertBank> banks;
  for (const std::vector<size_t>& kind : kinds) {
    const auto stack = [&](MatrixId Expert::* matrix) {
      std::vector<const WeightSlice*> slices(kind.size());
      for (size_t i = 0; i < kind.size(); ++i) slices[i] = &program[experts.experts[kind[i]].*matrix];
      return Matrix(slices, weights);
    };
    banks.push_back({kind.size(), {}, stack(&Expert::gate), stack(&Expert::up), stack(&Expert::down)});
    if (kind.size() == experts.all_experts) continue;
    std::vector<uint32_t> indices(experts.all_experts, kind.size());
    for (size_t i = 0; i < kind.size(); ++i) indices[experts.first_expert + kind[i]] = i;
    banks.back().indices = array_of(indices);
  }
  return banks;
}

std::vector<Value> inputs_of(const op::Gate& gate) { return {gate.in, gate.gate}; }
std::vector<Value> inputs_of(const op::Attention& each) { return {each.queries, each.keys, each.values}; }
std::vector<Value> inputs_of(const op::DeltaRule& rule) { return {rule.qkv, rule.a, rule.b}; }
std::vector<Value> inputs_of(const op::Mix& mix) { return {mix.stream, mix.branch}; }
std::vector<Value> inputs_of(const auto& operation) {
  std::vector<Value> inputs;
  if constexpr (requires { operation.in; }) inputs.push_back(operation.in);
  if constexpr (requires { operation.routes; }) inputs.push_back(operation.routes);
  if constexpr (requires { operation.logits; }) inputs.push_back(operation.logits);
  return inputs;
}

std::vector<std::vector<Value>> find_last_reads(const Program& program) {
  std::vector<std::vector<Value>> last_reads(program.operations.size());
  std::set<Value> read_later;
  for (size_t i = last_reads.size(); i-- > 0;) {
    for (const Value value : std::visit([](const auto& each) { return inputs_of(each); }, program.operations[i])) {
      if (read_later.insert(value).second) last_reads[i].push_back(value);
    }
  }
  return last_reads;
}

}  // namespace

Periods::Periods(const Rotation& rotation)
    : values(array_of(reciprocals(rotation.frequencies))),
      exact(reciprocals(reciprocals(rotation.frequencies)) == rotation.frequencies) {}

Resident::Resident(const Program& source_program, const WeightSource& weights, const BackendOptions& options,
                   Group& own_group, std::unique_ptr<Link> own_link)
    : program(source_program),
      group(own_group),
      link(std::move(own_link)),
      type(options.precise ? mx::float32 : choose_narrow_type(program, group, *link)),
      last_reads(find_last_reads(program)),
      cache(program, options.limits, type),
      evaluator(*link, group.rank()) {
  for (const Operation& operation : program.operations) {
    if (const auto* linear = std::get_if<op::Linear>(&operation)) {
      matrices.try_emplace(linear->weight, program[linear->weight], weights);
    } else if (const auto* embed = std::get_if<op::Embed>(&operation)) {
      matrices.try_emplace(embed->table, program[embed->table], weights);
    } else if (const auto* stacked = std::get_if<op::Experts>(&operation)) {
      experts.emplace(stacked->out, load_banks(program, *stacked, weights));
    } else if (const auto* rule = std::get_if<op::DeltaRule>(&operation)) {
      if (can_fuse(delta_shape(program, *rule), options.precise)) fused_delta_rules.insert(rule->out);
    }
  }
  for (const VectorSlice& slice : program.vectors) {
    const std::vector<float> values = slice.read(weights);
    vectors.emplace_back(values.begin(), shape(values.size()), type);
    floats.push_back(array_of(values));
  }
  for (const Rotation& rotation : program.rotations) periods.emplace_back(rotation);
}

}  // namespace yoke::mlx
