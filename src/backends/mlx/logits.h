#pragma once

#include <optional>
#include <vector>

#include "backends/mlx/fusion.h"
#include "program/operations.h"
#include "program/sampler.h"

namespace yoke::mlx {

// This rank's part of a Step's logits.
struct Logits {
  // Has the device find each row's best token if any of the Step's sequences needs no more than that.
  Logits(const mx::array& values, const Step& step);

  Arrays arrays() const;

  mx::array rows;
  std::optional<mx::array> best_indices, best_values;
};

// Makes the choices on the host, which reads only the rows that it needs.
class LogitReader {
 public:
  LogitReader(Group& group, const Share& share, const op::Sample& sample, const StepLimits& limits);

  // `logits` have been evaluated, for this Step or for one that differs in its sampling.
  void run(const Step& step, const Logits& logits, StepResult& result);

 private:
  Sampler sampler_;
  size_t first_token_;
  std::vector<float> rows_;
};

}  // namespace yoke::mlx
