#include "models/blocks/experts.h"

#include <algorithm>

#include <numeric>

#include "base/error.h"
#include "models/blocks/layers.h"

namespace yoke {
namespace {

// Where the checkpoint keeps each expert's three matrices: apart, stacked, or stacked with gate and up fused.
class ExpertTensors {
 public:
  struct Place {
    WeightSpec spec;
    size_t first_row;
  };

  ExpertTensors(const WeightSource& weights, const std::string& module, const ExpertSettings& settings, size_t width)
      : module_(module + (weights.has_prefix(module + ".switch_mlp.") ? ".switch_mlp." : ".experts.")),
        are_apart_(weights.has_prefix(module_ + "0.")),
        are_fused_(!are_apart_ && !weights.has_prefix(module_ + "gate_proj.")),
        count_(settings.count),
        intermediate_(settings.intermediate),
        width_(width) {}

  Place gate(size_t expert) const {
    return are_fused_ ? fused(expert, 0) : find("gate_proj", expert, intermediate_, width_);
  }
  Place up(size_t expert) const {
    return are_fused_ ? fused(expert, 1) : find("up_proj", expert, intermediate_, width_);
  }
  Place down(size_t expert) const { return find("down_proj", expert, width_, intermediate_); }

 private:
  Place fused(size_t expert, size_t half) const {
    return {{module_ + "gate_up_proj", {count_, 2 * intermediate_, width_}}, (2 * expert + half) * intermediate_};
  }

  Place find(const char* name, size_t expert, size_t rows, size_t columns) const {
    if (are_apart_) return {{fmt::format("{}{}.{}.weight", module_, expert, name), {rows, columns}}, 0};
    return {{module_ + name + (are_fused_ ? "" : ".weight"), {count_, rows, columns}}, expert * rows};
  }

  std::string module_;
  bool are_apart_, are_fused_;
  size_t count_, intermediate_, width_;
};

// Back ends pad a matrix's rows to a tile of up to this many, which for thin slices of many experts is a lot of memory.
constexpr size_t kTileRows = 64;

bool has_a_tile_for_each_rank(const Share& share, const ExpertSettings& settings) {
  return settings.intermediate / kTileRows >= share.team.size();
}

// The same part of every expert, cutting no quantisation group of any.
Range split_intermediate(const ProgramBuilder& builder, const ExpertTensors& tensors, const ExpertSettings& settings) {
  size_t unit = has_a_tile_for_each_rank(builder.share(), settings) ? kTileRows : 1;
  for (size_t expert = 0; expert < settings.count; ++expert) {
    unit = std::lcm(unit, builder.weights().format_of(tensors.down(expert).spec).column_unit());
  }
  return builder.share().split(settings.intermediate, unit);
}

}  // namespace

ExpertSettings ExpertSettings::read(const Config& config) {
  constexpr size_t kMostInLayer = 16384, kMostInModel = size_t{1} << 18;
  const char* count_key = config.has("num_experts") ? "num_experts" : "num_local_experts";
  const size_t most = std::min(kMostInLayer, kMostInModel / config.count("num_hidden_layers"));
  const ExpertSettings settings{read_size(config, count_key, most),
                                read_size(config, "moe_intermediate_size"),
                                {.chosen = config.count("num_experts_per_tok")}};
  if (settings.route.chosen > settings.count) {
    config.refuse("num_experts_per_tok", fmt::format("there are only {} experts", settings.count));
  }
  return settings;
}

Value route_tokens(ProgramBuilder& builder, const std::string& module, Value in, const ExpertSettings& settings) {
  const Share& share = builder.share();
  op::Route route = settings.route;
  if (!share.team_rounds_alike && share.member() != 0) {
    return builder.all_sum(builder.zeros(2 * route.chosen), op::Cargo::choices);
  }
  const Projection router{module + ".gate", settings.count, builder.width(in), false, WeightRole::router};
  route.logits = column_layer(builder, router, in, {{0, settings.count}}, Held::repeated);
  if (settings.has_selection_bias) {
    route.selection_bias =
        builder.vector({module + ".gate.e_score_correction_bias", {settings.count}, WeightRole::offset});
  }
  const Value routes = builder.route(route);
  return share.team_rounds_alike ? routes : builder.all_sum(routes, op::Cargo::choices);
}

Value expert_outputs(ProgramBuilder& builder, const std::string& module, Value in, Value routes,
                     const ExpertSettings& settings, ExpertPlacement placement) {
  const size_t width = builder.width(in);
  const ExpertTensors tensors(builder.weights(), module, settings, width);
  const bool whole = placement == ExpertPlacement::whole;
  const Range own = whole ? builder.share().split(settings.count) : Range{0, settings.count};
  const Range middle = whole ? Range{0, settings.intermediate} : split_intermediate(builder, tensors, settings);
  if (own.empty() || middle.empty()) return builder.zeros(settings.route.chosen * width);

  const auto declare = [&](const ExpertTensors::Place& place, Range rows, Range columns) {
    return builder.matrix(place.spec, {rows.shifted(place.first_row)}, columns);
  };
  op::Experts experts{.in = in, .routes = routes, .first_expert = own.begin, .all_experts = settings.count};
  for (size_t expert = own.begin; expert < own.end; ++expert) {
    experts.experts.push_back({declare(tensors.gate(expert), middle, {0, width}),
                               declare(tensors.up(expert), middle, {0, width}),
                               declare(tensors.down(expert), {0, width}, middle)});
  }
  return builder.experts(std::move(experts));
}

Value mixture_of_experts(ProgramBuilder& builder, const std::string& module, Value in, const ExpertSettings& settings) {
  ExpertPlacement placement = builder.share().experts;
  if (placement == ExpertPlacement::automatic) {
    placement = has_a_tile_for_each_rank(builder.share(), settings) ? ExpertPlacement::split : ExpertPlacement::whole;
  }
  const Value routes = route_tokens(builder, module, in, settings);
  return builder.combine(expert_outputs(builder, module, in, routes, settings, placement), routes);
}

}  // namespace yoke
