#pragma once

#include <string>
#include <vector>

#include "comm/group.h"
#include "program/program.h"
#include "program/step.h"

namespace yoke {

struct BackendOptions {
  StepLimits limits;
  bool precise = false;  // FP32 activations, cache and exchanges.
  size_t threads = 1;
  std::vector<int> cores;  // One for each thread to be pinned to, or none.

  void fields(auto& visit) { visit(limits, precise, threads, cores); }
};

// A Program compiled for one device, with its weights and caches. Each back end has a function that makes one from
// (const Program&, const WeightSource&, const BackendOptions&, Group&). The source may go afterwards; the group stays.
class Backend {
 public:
  virtual ~Backend() = default;

  // For the user, such as "cpu (AVX2, 8 threads)".
  virtual std::string description() const = 0;

  // The part of the Group's bytes_sent() that was op::Cargo::expert_outputs.
  virtual uint64_t expert_bytes_sent() const { return 0; }

  // `step` is within the limits. Its tokens are real ids on the first stage, and its histories on the last.
  // `result` is cleared first. Every rank of the last stage gets the same outputs, and the others none; each rank gets
  // its own exported blocks. An ImportBlock has a part for every rank, whose size is the back end's to check.
  virtual void run(const Step& step, StepResult& result) = 0;
};

}  // namespace yoke
