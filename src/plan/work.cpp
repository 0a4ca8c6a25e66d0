#include "plan/work.h"

#include <algorithm>
#include <numeric>

#include "program/arena.h"
#include "program/cost.h"
#include "program/halves.h"

namespace yoke {
namespace {

template <class Op, class... Ops>
constexpr bool kIsOneOf = (std::is_same_v<Op, Ops> || ...);

// The values that an operation reads or writes.
template <class Op>
std::vector<Value> values_of(const Op& op) {
  std::vector<Value> values;
  if constexpr (requires { op.out; }) values.push_back(op.out);
  if constexpr (requires { op.in; }) values.push_back(op.in);
  if constexpr (requires { op.gate; }) values.push_back(op.gate);
  if constexpr (requires { op.routes; }) values.push_back(op.routes);
  if constexpr (requires { op.logits; }) values.push_back(op.logits);
  if constexpr (requires { op.queries; }) values.insert(values.end(), {op.queries, op.keys, op.values});
  if constexpr (requires { op.qkv; }) values.insert(values.end(), {op.qkv, op.a, op.b});
  if constexpr (requires { op.stream; }) values.insert(values.end(), {op.stream, op.branch});
  return values;
}

void add_product(std::vector<ProductWork>& products, const WeightSlice& matrix, Rows input) {
  const ProductWork product{matrix.format, matrix.row_count(), matrix.columns.size(), 1, input};
  const auto same = std::ranges::find_if(products, [&](ProductWork each) { return each.count = 1, each == product; });
  same == products.end() ? products.push_back(product) : void(++same->count);
}

class WorkCounter {
 public:
  WorkCounter(const Program& program, bool precise) : program_(program), precise_(precise), stretches_(1) {
    for (const ValueType& value : program.values) buffers_.push_back({value.rows, {value.width * sizeof(float)}});
    for (const Operation& operation : program.operations) {
      std::visit([&](const auto& each) { count(each); }, operation);
      ++time_;
    }
  }

  Work finish() && {
    const ProgramCost cost(program_, precise_);
    return {std::move(stretches_),
            {cost.weight_bytes(), cost.state_bytes(), cost.page_bytes(PagePool::full),
             cost.page_bytes(PagePool::window), most_alive(Rows::tokens), most_alive(Rows::outputs), cost.window()}};
  }

 private:
  struct Buffer {
    Rows rows;
    Tenancy tenancy;
  };

  template <class Op>
  void count(const Op& op) {
    size_t row_bytes = 0;
    for (const Value value : values_of(op)) {
      Buffer& buffer = buffers_[static_cast<size_t>(value)];
      buffer.tenancy.use_at(time_);
      if (buffer.rows == Rows::tokens) row_bytes += buffer.tenancy.bytes;
    }
    if constexpr (kIsOneOf<Op, op::AllSum, op::AllGather, op::Sample>) {
      stretches_.back().exchange = exchange_of(op);
      stretches_.emplace_back();
    } else if constexpr (kIsOneOf<Op, op::Linear, op::Attention, op::DeltaRule, op::Experts>) {
      ++stretches_.back().operations;
      add_kernel(stretches_.back(), op);
    } else if constexpr (!kIsOneOf<Op, op::Send, op::Receive>) {
      ++stretches_.back().operations;
      if (!kIsOneOf<Op, op::PickRows>) stretches_.back().row_bytes += row_bytes;
    }
  }

  ExchangeWork exchange_of(const op::AllSum& sum) const {
    const bool is_exact = sum.is_exact(precise_);
    return {is_exact ? ExchangeWork::Kind::exact_sum : ExchangeWork::Kind::sum, program_[sum.in].width};
  }

  static ExchangeWork exchange_of(const op::AllGather& gather) {
    std::vector<size_t> widths(gather.offsets.size());
    std::adjacent_difference(gather.offsets.begin(), gather.offsets.end(), widths.begin());
    return {ExchangeWork::Kind::gather, std::ranges::max(widths)};
  }

  static ExchangeWork exchange_of(const op::Sample& /*sample*/) { return {ExchangeWork::Kind::sample}; }

  void add_kernel(Stretch& stretch, const op::Linear& linear) const {
    add_product(stretch.products, program_[linear.weight], program_[linear.in].rows);
  }

  void add_kernel(Stretch& stretch, const op::Attention& attention) const {
    stretch.attention.push_back(
        {attention.window, program_[attention.queries].width, 2 * program_[attention.keys].width * (precise_ ? 4 : 2)});
  }

  void add_kernel(Stretch& stretch, const op::DeltaRule& rule) const {
    stretch.recurrent_values += program_[rule.out].width * rule.key_dim;
  }

  void add_kernel(Stretch& stretch, const op::Experts& experts) {
    ExpertWork work{experts.experts.size(), experts.all_experts, program_[experts.routes].width / 2};
    for (const op::Experts::Expert& expert : experts.experts) {
      for (const MatrixId id : {expert.gate, expert.up, expert.down}) {
        add_product(work.products, program_[id], Rows::tokens);
      }
    }
    // Each visit of a token to an expert has its own input, gate, middle and output.
    const WeightSlice& down = program_[experts.experts.front().down];
    const size_t visit_width = program_[experts.in].width + 2 * down.columns.size() + down.row_count();
    buffers_.push_back({Rows::tokens, {std::min(work.chosen, work.held) * visit_width * sizeof(float)}});
    buffers_.back().tenancy.use_at(time_);
    stretch.experts.push_back(std::move(work));
  }

  size_t most_alive(Rows rows) {
    std::vector<Tenancy*> tenancies;
    for (Buffer& buffer : buffers_) {
      if (buffer.rows == rows) tenancies.push_back(&buffer.tenancy);
    }
    return assign_offsets(std::move(tenancies));
  }

  const Program& program_;
  bool precise_;
  std::vector<Stretch> stretches_;
  std::vector<Buffer> buffers_;  // Of one row: for each value, and then the kernels' own.
  size_t time_ = 0;
};

}  // namespace

Work count_work(const Program& program, bool precise) { return WorkCounter(program, precise).finish(); }

void Footprint::add(const Footprint& other, size_t count) {
  if (count == 0) return;
  weights += count * other.weights;
  state += count * other.state;
  full_page += count * other.full_page;
  window_page += count * other.window_page;
  token_row = std::max(token_row, other.token_row);
  output_row = std::max(output_row, other.output_row);
  window = std::max(window, other.window);
}

uint64_t Footprint::cache_bytes(const StepLimits& limits) const {
  return limits.slots() * state + limits.pages[0] * full_page + limits.pages[1] * window_page;
}

uint64_t Footprint::activation_bytes(const StepLimits& limits) const {
  return limits.tokens * token_row + limits.output_rows * output_row;
}

Footprint ModelWork::Team::footprint(size_t member, const std::vector<size_t>& counts) const {
  const bool has_both_ends = counts[kEmbedding] != 0 && counts[kHead] != 0;
  Footprint total = has_both_ends ? both_ends[member] : Footprint();
  for (size_t part = has_both_ends ? kHead + 1 : 0; part < parts.size(); ++part) {
    total.add(parts[part][member].footprint, counts[part]);
  }
  return total;
}

ModelWork::ModelWork(const Model& model, const WeightSource& weights, std::optional<Range> layers, bool precise)
    : model_(model), weights_(weights), layers_(layers.value_or(Range{0, model.shape().layers})), precise_(precise) {
  check_layout({.layers = layers}, shape());
  const Share whole{.rank = 1, .team = {1, 2}};
  add_member(undivided_, whole);
  for (size_t layer = layers_.begin; layer < layers_.end; ++layer) {
    const std::vector<Work> work = {count(whole, {layer, layer + 1}, false, false)};
    part_of_layer_.push_back(std::ranges::find(undivided_.parts, work) - undivided_.parts.begin());
    if (part_of_layer_.back() != parts()) continue;
    undivided_.parts.push_back(work);
    examples_.push_back(layer);
  }
}

// The share's team begins at rank 1, which leaves room for a stage before it.
Work ModelWork::count(Share share, Range layers, bool is_first, bool is_last) const {
  share.layers = layers;
  if (!is_first) share.previous_team = {0, 1};
  if (!is_last) share.next_team = {share.team.end, share.team.end + 1};
  return count_work(build_program(model_, weights_, share), precise_);
}

void ModelWork::add_member(Team& team, const Share& share) const {
  team.parts.resize(kHead + 1 + examples_.size());
  team.parts[kEmbedding].push_back(count(share, {}, true, false));
  team.parts[kHead].push_back(count(share, {}, false, true));
  team.both_ends.push_back(count(share, {}, true, true).footprint);
  for (size_t kind = 0; kind < examples_.size(); ++kind) {
    team.parts[kHead + 1 + kind].push_back(count(share, {examples_[kind], examples_[kind] + 1}, false, false));
  }
}

const ModelWork::Team& ModelWork::team(std::vector<double> proportions, ExpertPlacement experts, bool rounds_alike) {
  if (proportions.size() == 1) return undivided_;
  std::tuple key(proportions, experts, rounds_alike);
  if (const auto known = teams_.find(key); known != teams_.end()) return known->second;
  Share share{.team = {1, 1 + proportions.size()}, .experts = experts, .team_rounds_alike = rounds_alike};
  share.proportions = std::move(proportions);
  Team team;
  for (share.rank = share.team.begin; share.rank < share.team.end; ++share.rank) add_member(team, share);
  return teams_.emplace(std::move(key), std::move(team)).first->second;
}

std::vector<size_t> ModelWork::count_parts(Range layers, bool is_first, bool is_last) const {
  std::vector<size_t> counts(parts());
  counts[kEmbedding] = is_first ? 1 : 0;
  counts[kHead] = is_last ? 1 : 0;
  for (size_t layer = layers.begin; layer < layers.end; ++layer) ++counts[part_of_layer(layer)];
  return counts;
}

size_t ModelWork::expert_width() const {
  for (const std::vector<Work>& part : undivided_.parts) {
    for (const Stretch& stretch : part.front().stretches) {
      if (!stretch.experts.empty()) return stretch.experts.front().products.front().rows;
    }
  }
  return 0;
}

size_t ModelWork::fewest_tokens_to_halve() const {
  size_t fewest = yoke::fewest_tokens_to_halve();
  for (const std::vector<Work>& part : undivided_.parts) {
    for (const Stretch& stretch : part.front().stretches) {
      for (const ExpertWork& experts : stretch.experts) {
        fewest = std::max(fewest, yoke::fewest_tokens_to_halve(experts.all, experts.chosen));
      }
    }
  }
  return fewest;
}

std::vector<WeightFormat> ModelWork::formats() const {
  std::vector<WeightFormat> formats;
  const auto add = [&](const std::vector<ProductWork>& products) {
    for (const ProductWork& product : products) {
      if (std::ranges::count(formats, product.format) == 0) formats.push_back(product.format);
    }
  };
  for (const std::vector<Work>& part : undivided_.parts) {
    for (const Stretch& stretch : part.front().stretches) {
      add(stretch.products);
      for (const ExpertWork& experts : stretch.experts) add(experts.products);
    }
  }
  return formats;
}

Plan ModelWork::plan_by_bytes(Layout layout) const {
  layout.layers = layers_;
  return make_plan(model_, weights_, layout);
}

}  // namespace yoke
