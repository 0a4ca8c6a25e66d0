#include "cluster/calibration_fit.h"

#include <algorithm>
#include <cmath>
#include <deque>

namespace yoke::calibration {
namespace {

using Block = Probe::Block;

// Times a probe as the planner would a model on one node.
class Predictor {
 public:
  Predictor(const Probe& probe, bool precise)
      : weights_(make_probe_weights(probe.format)),
        model_(make_probe_model(probe)),
        work_(*model_, *weights_, {}, precise) {}

  double seconds(const StepShape& step, const NodeSpeed& speed) {
    const Hardware hardware{{{.speed = speed}}};
    const Placement placement{{0}, {{{work_.layers(), {0, 1}}}, {1}}};
    const StageTimer timer(work_, hardware, placement, 0);
    return timer.time(work_.count_parts(work_.layers(), true, true), step, false).total();
  }

 private:
  std::unique_ptr<WeightSource> weights_;
  std::unique_ptr<Model> model_;
  ModelWork work_;
};

// The curve that an observation gives a point of. Null for one that gives a fixed cost.
RateCurve* curve_of(const Probe& probe, NodeSpeed& speed) {
  if (probe.block == Block::trivial) return nullptr;
  if (probe.block == Block::attention) return &speed.attention;
  if (probe.block == Block::delta_net) return &speed.recurrence;
  if (probe.block == Block::experts) return &speed.experts;
  const auto known = std::ranges::find(speed.products, probe.format, &ProductSpeed::format);
  return known != speed.products.end() ? &known->curve : &speed.products.emplace_back(probe.format).curve;
}

double tokens_on_curve(const Observation& observation) {
  const Probe& probe = observation.probe;
  if (probe.block != Block::experts) return observation.step.new_tokens;
  const double chance = static_cast<double>(probe.chosen) / static_cast<double>(probe.experts);
  return tokens_of_a_picked_expert(chance, observation.step.new_tokens);
}

// One observation, and the one number that it settles.
class Equation {
 public:
  Equation(const Observation& observation, bool precise)
      : observation_(observation), predictor_(observation.probe, precise) {}

  // A prediction is linear in a fixed cost, and in the inverse of a rate.
  void solve(NodeSpeed& speed) {
    constexpr double kLeastOwnPart = 0.2;  // Noise in the other equations must not explain all of the time away.
    const auto seconds_at = [&](double cost) { return set(speed, cost), predictor_.seconds(observation_.step, speed); };
    constexpr double kSomeCost = 1e-9;
    const double first = seconds_at(kSomeCost), slope = (seconds_at(2 * kSomeCost) - first) / kSomeCost;
    const double rest = first - slope * kSomeCost;
    set(speed, std::max(observation_.seconds - rest, kLeastOwnPart * observation_.seconds) / slope);
  }

 private:
  void set(NodeSpeed& speed, double cost) const {
    if (RateCurve* curve = curve_of(observation_.probe, speed)) {
      std::ranges::find(curve->points, tokens_on_curve(observation_), &RateCurve::Point::tokens)->flops_per_s =
          1 / cost;
    } else {
      (observation_.probe.blocks == 1 ? speed.step_s : speed.operation_s) = cost;
    }
  }

  const Observation& observation_;
  Predictor predictor_;
};

// Of the first MLP that is timed with one token, fixed costs included.
double rough_read_rate(std::span<const Observation> observations) {
  const Observation& stream = *std::ranges::find_if(observations, [](const Observation& each) {
    return each.probe.block == Block::mlp && each.step.new_tokens == 1;
  });
  const Probe& probe = stream.probe;
  return static_cast<double>(3 * probe.blocks * probe.middle * probe.format.row_bytes(probe.width)) / stream.seconds;
}

}  // namespace

double predict(const Observation& observation, const NodeSpeed& speed, bool precise) {
  return Predictor(observation.probe, precise).seconds(observation.step, speed);
}

NodeSpeed fit_speed(std::span<const Observation> observations, bool precise) {
  // A probe's keys and state stay in the processor's caches, so nothing is charged for reading them.
  constexpr double kInstant = 1e30;
  NodeSpeed speed{.read_bytes_per_s = kInstant, .matmul_flops_per_s = kInstant};
  speed.row_bytes_per_s = rough_read_rate(observations);
  std::deque<Equation> equations;
  for (const Observation& observation : observations) {
    if (RateCurve* curve = curve_of(observation.probe, speed)) {
      const double tokens = tokens_on_curve(observation);
      const auto place = std::ranges::lower_bound(curve->points, tokens, {}, &RateCurve::Point::tokens);
      if (place != curve->points.end() && place->tokens == tokens) continue;  // A slow device cut a trial short.
      curve->points.insert(place, {tokens, kInstant});
    }
    equations.emplace_back(observation, precise);
  }
  constexpr int kSweeps = 4;  // Each equation is mostly about its own number.
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    for (Equation& equation : equations) equation.solve(speed);
    speed.matmul_flops_per_s = speed.products.front().curve.points.back().flops_per_s;
  }
  const ProductSpeed& main = speed.products.front();
  constexpr size_t kColumns = 1024;
  speed.read_bytes_per_s =
      main.curve.flops_per_s(1) / 2 * static_cast<double>(main.format.row_bytes(kColumns)) / kColumns;
  return speed;
}

}  // namespace yoke::calibration
