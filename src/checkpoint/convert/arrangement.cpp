#include "checkpoint/convert/arrangement.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>

#include "base/error.h"
#include "checkpoint/dialects/module_names.h"

namespace yoke {
namespace {

enum Projection : uint8_t { gate, up, down };
constexpr std::array<std::string_view, 3> kProjections = {"gate_proj", "up_proj", "down_proj"};

using Experts = std::map<size_t, std::array<SourceMatrix, 3>>;  // By number, then by projection.

// False unless the weight is a matrix of the routed experts in a module such as "model.layers.3.mlp".
bool add_experts(const WeightSpec& weight, const StoredLayout& layout, std::map<std::string, Experts>& modules) {
  const std::string_view module = module_of(weight.name), last = module.substr(module.rfind('.') + 1);
  const size_t at = std::min(module.find(".experts."), module.find(".switch_mlp."));
  const bool is_fused = last == "gate_up_proj";
  const size_t projection =
      std::ranges::find(kProjections, is_fused ? kProjections[gate] : last) - kProjections.begin();
  if (weight.role != WeightRole::matrix || at == std::string_view::npos || projection > down) return false;

  Experts& experts = modules[std::string(module.substr(0, at))];
  size_t first = 0;  // A stack has no number in its name.
  const std::string_view rest = module.substr(module.find('.', at + 1) + 1);
  std::from_chars(rest.data(), rest.data() + rest.size(), first);
  const size_t parts = is_fused ? 2 : 1, height = weight.height() / parts;
  for (size_t i = 0; i < weight.rows() / height; ++i) {
    experts[first + i / parts][projection + i % parts] = {&weight, layout, Range{i, i + 1}.scaled(height)};
  }
  return true;
}

ExportedWeight stack(std::string name, const Experts& experts, std::initializer_list<size_t> projections) {
  ExportedWeight result{std::move(name)};
  for (const auto& [number, matrices] : experts) {
    for (const size_t projection : projections) result.matrices.push_back(matrices[projection]);
  }
  const SourceMatrix& first = result.matrices[0];
  result.shape = {experts.size(), projections.size() * first.rows.size(), first.weight->columns()};
  return result;
}

void arrange_experts(const std::string& module, const Experts& experts, ExpertArrangement arrangement,
                     std::vector<ExportedWeight>& result) {
  if (arrangement == ExpertArrangement::fused) {
    result.push_back(stack(module + ".experts.gate_up_proj", experts, {gate, up}));
    result.push_back(stack(module + ".experts.down_proj", experts, {down}));
  } else if (arrangement == ExpertArrangement::apart) {
    for (const auto& [number, matrices] : experts) {
      for (const size_t projection : {gate, up, down}) {
        const SourceMatrix& matrix = matrices[projection];
        result.push_back({fmt::format("{}.experts.{}.{}.weight", module, number, kProjections[projection]),
                          {matrix.rows.size(), matrix.weight->columns()},
                          {matrix}});
      }
    }
  } else {
    const char* holder = arrangement == ExpertArrangement::stacked ? "experts" : "switch_mlp";
    for (const size_t projection : {gate, up, down}) {
      result.push_back(
          stack(fmt::format("{}.{}.{}.weight", module, holder, kProjections[projection]), experts, {projection}));
    }
  }
}

}  // namespace

std::vector<ExportedWeight> arrange_weights(const SafetensorsFolder& files, std::span<const WeightSpec> weights,
                                            bool has_blocks, ExpertArrangement arrangement) {
  std::vector<ExportedWeight> result;
  std::map<std::string, Experts> modules;
  for (const WeightSpec& weight : weights) {
    const StoredLayout layout = find_layout(files, weight, has_blocks);
    if (add_experts(weight, layout, modules)) continue;
    result.push_back({weight.name, weight.shape, {{&weight, layout, {0, weight.rows()}}}});
  }
  for (const auto& [module, experts] : modules) arrange_experts(module, experts, arrangement, result);
  return result;
}

}  // namespace yoke
