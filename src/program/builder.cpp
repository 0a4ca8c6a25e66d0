#include "program/builder.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "checkpoint/draft_weights.h"

namespace yoke {
namespace {

void require_width(std::string_view what, size_t found, size_t expected) {
  if (found != expected) fail("{} has width {}; expected {}", what, found, expected);
}

void require_whole(std::string_view what, size_t width, size_t unit) {
  if (unit == 0 || width % unit != 0) fail("{} has width {}; expected a multiple of {}", what, width, unit);
}

bool are_inside(const std::vector<Range>& ranges, size_t size) {
  return !ranges.empty() &&
         std::ranges::all_of(ranges, [&](Range each) { return each.begin < each.end && each.end <= size; });
}

}  // namespace

ProgramBuilder::ProgramBuilder(const WeightSource& weights, Share share) : weights_(weights) {
  program_.share = std::move(share);
}

Range ProgramBuilder::split_columns(const WeightSpec& weight, size_t unit) const {
  return share().split(weight.columns(), std::lcm(unit, weights().format_of(weight).column_unit()));
}

MatrixId ProgramBuilder::matrix(const WeightSpec& spec, std::vector<Range> rows, Range columns, Held held) {
  WeightSlice wanted{as_loaded(spec), weights().format_of(spec), std::move(rows), columns, held == Held::repeated};
  if (!are_inside(wanted.rows, spec.rows()) || !are_inside({columns}, spec.columns()) ||
      columns.begin % wanted.format.column_unit() != 0) {
    fail("a slice of {} is empty, lies outside it or cuts a quantisation group", spec.name);
  }
  std::pair key(wanted.spec.name, wanted.rows[0].begin);
  for (auto [same, end] = matrices_by_name_and_first_row_.equal_range(key); same != end; ++same) {
    if (program_[same->second].rows == wanted.rows && program_[same->second].columns == columns) return same->second;
  }
  const auto id = static_cast<MatrixId>(program_.matrices.size());
  program_.matrices.push_back(std::move(wanted));
  matrices_by_name_and_first_row_.emplace(std::move(key), id);
  return id;
}

MatrixId ProgramBuilder::matrix_rows(const WeightSpec& spec, Range rows, Held held) {
  return matrix(spec, {rows}, {0, spec.columns()}, held);
}

MatrixId ProgramBuilder::matrix_columns(const WeightSpec& spec, Range columns) {
  return matrix(spec, {{0, spec.rows()}}, columns);
}

VectorId ProgramBuilder::vector_part(const WeightSpec& spec, std::vector<Range> runs, Held held) {
  const size_t size = spec.rows() * spec.columns();
  const auto is_rectangle = [width = spec.columns()](Range run) {
    return run.begin / width == (run.end - 1) / width || (run.begin % width == 0 && run.end % width == 0);
  };
  if (!are_inside(runs, size) || !std::ranges::all_of(runs, is_rectangle)) {
    fail("a part of {} is empty, lies outside it or is not a rectangle", spec.name);
  }
  program_.vectors.push_back({as_loaded(spec), weights().format_of(spec), std::move(runs), held == Held::repeated});
  return static_cast<VectorId>(program_.vectors.size() - 1);
}

VectorId ProgramBuilder::vector(const WeightSpec& spec, Transform transform) {
  const VectorId id = vector_part(spec, {{0, spec.rows() * spec.columns()}}, Held::repeated);
  program_.vectors.back().transform = transform;
  return id;
}

WeightSpec ProgramBuilder::as_loaded(const WeightSpec& spec) const { return draft_weights_ ? of_draft(spec) : spec; }

Value ProgramBuilder::new_value(size_t width, Rows rows) {
  program_.values.push_back({width, rows});
  return static_cast<Value>(program_.values.size() - 1);
}

Value ProgramBuilder::embed(MatrixId table, size_t first_token) {
  return add(op::Embed{new_value(program_[table].columns.size(), Rows::tokens), table, first_token});
}

Value ProgramBuilder::zeros(size_t width) { return add(op::Zeros{new_value(width, Rows::tokens)}); }

Value ProgramBuilder::norm(Value in, op::Norm settings) {
  require_whole("the input of a norm", width(in), settings.group);
  if (settings.gain) require_width("the gain of a norm", program_[*settings.gain].size(), settings.group);
  settings.in = in;
  settings.out = new_value_like(in);
  return add(settings);
}

Value ProgramBuilder::linear(Value in, MatrixId weight, std::optional<VectorId> bias) {
  const WeightSlice& matrix = program_[weight];
  require_width("the input of " + matrix.spec.name, width(in), matrix.columns.size());
  if (bias) require_width("the bias of " + matrix.spec.name, program_[*bias].size(), matrix.row_count());
  return add(op::Linear{new_value(matrix.row_count(), program_[in].rows), in, weight, bias});
}

Value ProgramBuilder::gate(Value in, Value gate, op::Activation activation) {
  if (width(gate) != 1) require_width("a gate", width(gate), width(in));
  return add(op::Gate{new_value_like(in), in, gate, activation});
}

Value ProgramBuilder::rope(Value in, const Rotation& rotation, size_t head_dim) {
  require_whole("the input of a rotation", width(in), head_dim);
  if (2 * rotation.frequencies.size() > head_dim) fail("a rotation is wider than its heads of {}", head_dim);
  const auto index = static_cast<size_t>(std::ranges::find(program_.rotations, rotation) - program_.rotations.begin());
  if (index == program_.rotations.size()) program_.rotations.push_back(rotation);
  return add(op::Rope{new_value_like(in), in, static_cast<RotationId>(index), head_dim});
}

Value ProgramBuilder::scale_by_position(Value in, float beta, size_t period) {
  return add(op::ScaleByPosition{new_value_like(in), in, beta, period});
}

Value ProgramBuilder::attention(op::Attention settings) {
  require_whole("the queries", width(settings.queries), settings.head_dim);
  const size_t heads = width(settings.queries) / settings.head_dim;
  const size_t kv_width = divide_up(settings.head_offset + heads, settings.heads_per_kv) * settings.head_dim;
  require_width("the keys", width(settings.keys), kv_width);
  require_width("the values", width(settings.values), kv_width);
  settings.out = new_value_like(settings.queries);
  return add(settings);
}

Value ProgramBuilder::convolution(Value in, VectorId taps, size_t length) {
  require_width("the taps of a convolution", program_[taps].size(), width(in) * length);
  return add(op::Convolution{new_value_like(in), in, taps, length});
}

Value ProgramBuilder::delta_rule(op::DeltaRule settings) {
  const size_t heads = width(settings.a), key_heads = divide_up(settings.head_offset + heads, settings.heads_per_key);
  require_width("the input of a delta rule", width(settings.qkv),
                2 * key_heads * settings.key_dim + heads * settings.value_dim);
  for (const size_t size : {width(settings.b), program_[settings.log_rate].size(), program_[settings.a_bias].size()}) {
    require_width("a gate of a delta rule", size, heads);
  }
  settings.out = new_value(heads * settings.value_dim, Rows::tokens);
  return add(settings);
}

Value ProgramBuilder::route(op::Route settings) {
  const size_t experts = width(settings.logits);
  if (settings.chosen == 0 || settings.chosen > experts)
    fail("cannot choose {} of {} experts", settings.chosen, experts);
  if (settings.selection_bias) require_width("a router's bias", program_[*settings.selection_bias].size(), experts);
  settings.out = new_value(2 * settings.chosen, Rows::tokens);
  return add(settings);
}

Value ProgramBuilder::experts(op::Experts settings) {
  const WeightSlice& first_down = program_[settings.experts.at(0).down];
  for (const op::Experts::Expert& expert : settings.experts) {
    for (const MatrixId id : {expert.gate, expert.up}) {
      require_width("the input of an expert", width(settings.in), program_[id].columns.size());
      require_width("the middle of an expert", program_[id].row_count(), first_down.columns.size());
    }
    require_width("the middle of an expert", program_[expert.down].columns.size(), first_down.columns.size());
    require_width("the output of an expert", program_[expert.down].row_count(), first_down.row_count());
  }
  settings.out = new_value(width(settings.routes) / 2 * first_down.row_count(), Rows::tokens);
  return add(settings);
}

Value ProgramBuilder::combine(Value in, Value routes) {
  const size_t chosen = width(routes) / 2;
  require_whole("the output of the experts", width(in), chosen);
  return add(op::Combine{new_value(width(in) / chosen, Rows::tokens), in, routes});
}

Value ProgramBuilder::soft_cap(Value in, float scale, float cap) {
  return add(op::SoftCap{new_value_like(in), in, scale, cap});
}

Value ProgramBuilder::mix(Value stream, Value branch, std::optional<VectorId> stream_gain,
                          std::optional<VectorId> branch_gain) {
  require_width("a residual branch", width(branch), width(stream));
  for (const auto gain : {stream_gain, branch_gain}) {
    if (gain) require_width("a residual gain", program_[*gain].size(), width(stream));
  }
  return add(op::Mix{new_value_like(stream), stream, branch, stream_gain, branch_gain});
}

Value ProgramBuilder::pick_rows(Value in) { return add(op::PickRows{new_value(width(in), Rows::outputs), in}); }

void ProgramBuilder::sample(Value logits, std::vector<size_t> offsets) {
  require_width("the logits", width(logits), offsets.at(share().member() + 1) - offsets.at(share().member()));
  if (share().peers != Peers::present) offsets = {0, width(logits)};
  program_.operations.emplace_back(op::Sample{logits, std::move(offsets)});
}

Value ProgramBuilder::all_sum(Value in, op::Cargo cargo) {
  if (share().team.size() == 1 || share().peers == Peers::absent_without_hand_offs) return in;
  return add(op::AllSum{new_value_like(in), in, cargo});
}

Value ProgramBuilder::all_gather(Value in, std::vector<size_t> offsets) {
  require_width("a part to gather", width(in), offsets.at(share().member() + 1) - offsets.at(share().member()));
  if (share().team.size() == 1) return in;
  return add(op::AllGather{new_value(offsets.back(), program_[in].rows), in, std::move(offsets)});
}

void ProgramBuilder::send_to_next_stage(Value in) {
  const Share& own = share();
  std::vector<size_t> ranks;
  for (size_t rank = own.next_team.begin; rank < own.next_team.end; ++rank) {
    if (Share::sender_for(rank, own.team, own.next_team) == own.rank) ranks.push_back(rank);
  }
  program_.operations.emplace_back(op::Send{in, std::move(ranks)});
}

void ProgramBuilder::export_rows(Value in) { program_.operations.emplace_back(op::ExportRows{in}); }

Value ProgramBuilder::import_rows(size_t width) { return add(op::ImportRows{new_value(width, Rows::tokens)}); }

void ProgramBuilder::begin_drafter() {
  first_of_drafter_ = program_.operations.size();
  if (share().drafter == DrafterKind::draft_model) draft_weights_ = view_of_draft(weights_);
}

Program ProgramBuilder::finish() && {
  if (first_of_drafter_) program_.drafter_operations = program_.operations.size() - *first_of_drafter_;
  Share& own = program_.share;
  if (own.peers != Peers::present) own.team = {own.rank, own.rank + 1}, own.proportions = {1};
  return std::move(program_);
}

Value ProgramBuilder::receive_from_previous_stage(size_t width) {
  const Share& own = share();
  return add(op::Receive{new_value(width, Rows::tokens), Share::sender_for(own.rank, own.previous_team, own.team)});
}

}  // namespace yoke
