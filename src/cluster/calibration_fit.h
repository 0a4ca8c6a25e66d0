#pragma once

#include <span>
#include <vector>

#include "cluster/calibration_probe.h"
#include "plan/hardware.h"
#include "plan/timing.h"

namespace yoke::calibration {

struct Observation {
  Probe probe;
  StepShape step;
  double seconds = 0;
};

// What the planner predicts for the Step of an observation.
double predict(const Observation& observation, const NodeSpeed& speed, bool precise);

// The rates and fixed costs with which the planner predicts the times observed. Whatever its formulas leave out thus
// ends up in the rates, and is not lost.
NodeSpeed fit_speed(std::span<const Observation> observations, bool precise);

}  // namespace yoke::calibration
