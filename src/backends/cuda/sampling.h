#pragma once

#include <vector>

#include "backends/cuda/schedule.h"
#include "program/sampler.h"

namespace yoke::cuda {

// The Sample operation. The device narrows each row to a few tokens, and the Sampler settles the draw with the team.
class DeviceSampler {
 public:
  DeviceSampler(const Program& program, const op::Sample& sample, const StepLimits& limits, Group& group,
                const Stream& stream, const Buffer* logits);

  void launch(const Batch& batch, uint32_t* scratch) const;
  // Once the Step's kernels have ended.
  void finish(const Step& step, StepResult& result);

 private:
  const Stream& stream_;
  const Buffer* logits_;
  size_t first_token_, width_;
  Memory shortlists_, rows_;  // Pinned, with one for each output.
  std::vector<std::span<const Sampler::Candidate>> usable_;
  Sampler sampler_;
};

}  // namespace yoke::cuda
