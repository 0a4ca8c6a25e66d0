// Routing, and the experts' products with their tokens grouped by expert.
#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <numeric>

#include "backends/cpu/compilation.h"

namespace yoke::cpu {
namespace {

// `scratch` holds two floats for each expert.
void route_row(const op::Route& route, const float* logits, size_t count, const float* bias, float* scratch,
               float* out) {
  float *scores = scratch, *ranks = scratch + count, *weights = out + route.chosen;
  const bool is_softmax = route.scoring == op::Scoring::softmax;
  const float largest = *std::max_element(logits, logits + count);
  for (size_t i = 0; i < count; ++i) {
    scores[i] = is_softmax ? std::exp((logits[i] - largest) * route.logit_scale)
                           : 1 / (1 + std::exp(-logits[i] * route.logit_scale));
  }
  const float total = is_softmax ? std::accumulate(scores, scores + count, 0.0F) : 1;
  for (size_t i = 0; i < count; ++i) {
    scores[i] /= total;
    ranks[i] = scores[i] + (bias != nullptr ? bias[i] : 0);
    // A NaN gets chosen, so that it reaches the output and is noticed.
    if (!std::isfinite(ranks[i])) ranks[i] = std::numeric_limits<float>::max(), scores[i] = std::nanf("");
  }
  for (size_t slot = 0; slot < route.chosen; ++slot) {
    const ptrdiff_t best = std::max_element(ranks, ranks + count) - ranks;
    ranks[best] = -std::numeric_limits<float>::infinity();
    out[slot] = static_cast<float>(best);
    weights[slot] = scores[best];
  }
  const float divisor = route.normalise ? std::accumulate(weights, weights + route.chosen, 0.0F) + 1e-15F : 1;
  for (size_t slot = 0; slot < route.chosen; ++slot) weights[slot] = weights[slot] / divisor * route.weight_scale;
}

// Each choice of a local expert by a token is a visit. Visits are sorted by expert, so that an expert's matrices are
// read once for all of its tokens.
class ExpertLayer {
 public:
  ExpertLayer(Compilation& c, const op::Experts& op)
      : c_(c),
        op_(op),
        chosen_(c.program[op.routes].width / 2),
        most_visits_(c.most_rows(Rows::tokens) * std::min(chosen_, op.experts.size())),
        middle_width_(c[op.experts[0].down]->columns),
        output_width_(c[op.experts[0].down]->rows),
        inputs_(c.schedule, most_visits_, matrices_of({&Expert::gate, &Expert::up}), c.multiplier),
        middles_(c.schedule, most_visits_, matrices_of({&Expert::down}), c.multiplier),
        gates_(new_rows(middle_width_)),
        ups_(new_rows(middle_width_)),
        outputs_(new_rows(output_width_)),
        first_visits_(op.experts.size() + 1),
        visit_of_choice_(c.most_rows(Rows::tokens) * chosen_),
        visits_(most_visits_) {
    first_jobs_.reserve(2 * op.experts.size());
    second_jobs_.reserve(op.experts.size());
  }

  static void add_tasks(const std::shared_ptr<ExpertLayer>& layer, Compilation& c) {
    const auto add = [&](const PreparedRows& prepared, std::vector<Buffer*> buffers, auto task) {
      buffers.insert(buffers.end(), prepared.buffers().begin(), prepared.buffers().end());
      c.schedule.add_pool_task(Rows::tokens, buffers, [layer, task](const Worker& worker) { (*layer.*task)(worker); });
    };
    const op::Experts& op = layer->op_;
    c.schedule.add_lone_task(Rows::tokens, {c[op.routes]}, [layer] { layer->sort_visits(); });
    add(layer->inputs_, {c[op.in]}, &ExpertLayer::prepare_inputs);
    add(layer->inputs_, {layer->gates_, layer->ups_}, &ExpertLayer::multiply_gates_and_ups);
    add(layer->middles_, {layer->gates_, layer->ups_}, &ExpertLayer::prepare_middles);
    add(layer->middles_, {layer->outputs_}, &ExpertLayer::multiply_downs);
    c.schedule.add_row_task(Rows::tokens, {layer->outputs_, c[op.out]},
                            [layer](size_t row, const Worker&) { layer->write_row(row); });
  }

 private:
  using Expert = op::Experts::Expert;
  static constexpr uint32_t kElsewhere = UINT32_MAX;

  struct Visit {
    uint32_t row, expert;
  };

  std::vector<const PackedMatrix*> matrices_of(std::initializer_list<MatrixId Expert::*> members) const {
    std::vector<const PackedMatrix*> matrices;
    for (const Expert& expert : op_.experts) {
      for (const auto member : members) matrices.push_back(c_[expert.*member]);
    }
    return matrices;
  }
  Buffer* new_rows(size_t width) const { return &c_.schedule.new_buffer(most_visits_, width * sizeof(float)); }
  size_t visits_to(size_t expert) const { return first_visits_[expert + 1] - first_visits_[expert]; }
  Range own_visits(const Worker& worker) const {
    return even_piece(first_visits_.back(), worker.index, worker.pool.size());
  }

  void sort_visits() {
    const size_t choices = c_.batch.rows.size() * chosen_;
    const auto expert_of = [&](size_t choice) {
      return static_cast<size_t>(c_[op_.routes]->row(choice / chosen_)[choice % chosen_]) - op_.first_expert;
    };
    // A counting sort. Each entry first marks the end of its expert's visits, and is counted down to their beginning.
    std::ranges::fill(first_visits_, 0);
    for (size_t choice = 0; choice < choices; ++choice) {
      if (expert_of(choice) < op_.experts.size()) ++first_visits_[expert_of(choice)];
    }
    std::partial_sum(first_visits_.begin(), first_visits_.end(), first_visits_.begin());
    for (size_t choice = choices; choice-- > 0;) {
      const size_t expert = expert_of(choice);
      visit_of_choice_[choice] = expert < op_.experts.size() ? --first_visits_[expert] : kElsewhere;
      if (expert >= op_.experts.size()) continue;
      visits_.at(visit_of_choice_[choice]) = {static_cast<uint32_t>(choice / chosen_), static_cast<uint32_t>(expert)};
    }

    first_jobs_.clear();
    second_jobs_.clear();
    for (size_t expert = 0; expert < op_.experts.size(); ++expert) {
      const size_t first = first_visits_[expert], count = visits_to(expert);
      if (count == 0) continue;
      const Expert& matrices = op_.experts[expert];
      first_jobs_.push_back({c_[matrices.gate], &inputs_, first, count, nullptr, gates_->row(first)});
      first_jobs_.push_back({c_[matrices.up], &inputs_, first, count, nullptr, ups_->row(first)});
      second_jobs_.push_back({c_[matrices.down], &middles_, first, count, nullptr, outputs_->row(first)});
    }
  }

  void prepare_inputs(const Worker& worker) const {
    for (auto [visit, end] = own_visits(worker); visit < end; ++visit) {
      inputs_.set(visit, c_[op_.in]->row(visits_[visit].row), visits_to(visits_[visit].expert));
    }
  }

  void multiply_gates_and_ups(const Worker& worker) const { c_.multiplier.run(first_jobs_, worker); }

  void prepare_middles(const Worker& worker) const {
    for (auto [visit, end] = own_visits(worker); visit < end; ++visit) {
      c_.kernels.silu_gate(ups_->row(visit), gates_->row(visit), middle_width_, ups_->row(visit));
      middles_.set(visit, ups_->row(visit), visits_to(visits_[visit].expert));
    }
  }

  void multiply_downs(const Worker& worker) const { c_.multiplier.run(second_jobs_, worker); }

  void write_row(size_t row) const {
    for (size_t slot = 0; slot < chosen_; ++slot) {
      const uint32_t visit = visit_of_choice_[row * chosen_ + slot];
      float* out = c_[op_.out]->row(row) + slot * output_width_;
      visit == kElsewhere ? std::fill_n(out, output_width_, 0) : std::copy_n(outputs_->row(visit), output_width_, out);
    }
  }

  Compilation& c_;
  const op::Experts& op_;
  size_t chosen_, most_visits_, middle_width_, output_width_;
  PreparedRows inputs_, middles_;  // These and the next three have a row for each visit.
  Buffer *gates_, *ups_, *outputs_;
  std::vector<uint32_t> first_visits_;     // For each expert, and then the count of all.
  std::vector<uint32_t> visit_of_choice_;  // [rows][chosen]
  std::vector<Visit> visits_;
  std::vector<ProductJob> first_jobs_, second_jobs_;
};

}  // namespace

void compile(Compilation& c, const op::Route& route) {
  Buffer *logits = c[route.logits], *out = c[route.out];
  const size_t count = c.program[route.logits].width;
  c.schedule.require_scratch(2 * count * sizeof(float));
  c.schedule.add_row_task(
      Rows::tokens, {logits, out}, [=, bias = c[route.selection_bias]](size_t row, const Worker& worker) {
        route_row(route, logits->row(row), count, bias, reinterpret_cast<float*>(worker.scratch), out->row(row));
      });
}

void compile(Compilation& c, const op::Experts& experts) {
  ExpertLayer::add_tasks(std::make_shared<ExpertLayer>(c, experts), c);
}

void compile(Compilation& c, const op::Combine& combine) {
  Buffer *in = c[combine.in], *routes = c[combine.routes], *out = c[combine.out];
  const size_t width = c.program[combine.out].width, chosen = c.program[combine.routes].width / 2;
  c.schedule.add_row_task(Rows::tokens, {in, routes, out}, [=, scale = c.kernels.scale](size_t row, const Worker&) {
    for (size_t slot = 0; slot < chosen; ++slot) {
      scale(in->row(row) + slot * width, routes->row(row)[chosen + slot], width, slot != 0, out->row(row));
    }
  });
}

}  // namespace yoke::cpu
