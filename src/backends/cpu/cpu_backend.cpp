#include "backends/cpu/cpu_backend.h"

#include <fmt/format.h>

#include <cstdlib>

#include "backends/cpu/compilation.h"
#include "program/halves.h"

namespace yoke {
namespace cpu {

Compilation::Compilation(const Program& compiled, const WeightSource& source, const BackendOptions& backend_options,
                         const Kernels& chosen_kernels, Group& own_group)
    : program(compiled),
      options(backend_options),
      kernels(chosen_kernels),
      group(own_group),
      pool(options.threads, options.cores),
      matrices(program.matrices, source, kernels, pool),
      multiplier(kernels, options.precise),
      pages(options.limits, group.rank()),
      batch(options.limits) {
  for (const VectorSlice& vector : program.vectors) vectors_.push_back(vector.read(source));
  for (const ValueType& value : program.values) {
    values_.push_back(&schedule.new_buffer(most_rows(value.rows), value.width * sizeof(float)));
  }
  schedule.require_scratch(Multiplier::scratch_bytes());
}

namespace {

// Neighbouring products of one input share its preparation and one phase. A router has a phase to itself: the order of
// a product's sums depends on its neighbours, which differ between ranks, and all ranks must pick the same experts.
void compile_part(Compilation& c, ProgramPart part) {
  c.part = part;
  c.rotation_tables.clear();
  std::vector<op::Linear> linears;
  const auto flush = [&] {
    if (!linears.empty()) compile(c, linears);
    linears.clear();
  };
  for (const Operation& operation : c.program.operations_of(part)) {
    std::visit(
        [&]<class Op>(const Op& each) {
          if constexpr (std::is_same_v<Op, op::Linear>) {
            if (!linears.empty() && linears[0].in != each.in) flush();
            if (c[each.weight]->is_router) flush();
            linears.push_back(each);
            if (c[each.weight]->is_router) flush();
          } else {
            flush();
            compile(c, each);
          }
        },
        operation);
  }
  flush();
  c.schedule.end_part(part);
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(const Program& program, const WeightSource& weights, const BackendOptions& options, const Kernels& kernels,
             Group& group)
      : compiled_(program, weights, options, kernels, group),
        work_([this](size_t thread) { work(thread); }),
        fewest_to_halve_(fewest_tokens_to_halve(program)),
        halves_{Batch(options.limits), Batch(options.limits)} {
    for (const ProgramPart part : kBothParts) compile_part(compiled_, part);
    compiled_.pages.allocate();
    compiled_.schedule.allocate(options.threads, options.limits.tokens >= fewest_to_halve_);
  }

  std::string description() const override {
    const size_t threads = compiled_.pool.size();
    return fmt::format("cpu ({}, {} thread{})", compiled_.kernels.name, threads, threads == 1 ? "" : "s");
  }

  uint64_t expert_bytes_sent() const override { return compiled_.exchanger.expert_bytes_sent(); }

  void run(const Step& step, StepResult& result) override {
    result.clear();
    compiled_.pages.prepare(step, result);
    compiled_.batch.begin(step, result);
    is_halved_ = compiled_.batch.rows.size() >= fewest_to_halve_ && step.part == ProgramPart::model;
    compiled_.exchanger.set_overlapping(is_halved_);
    if (is_halved_) {
      half_steps_ = halve(step);
      for (size_t half = 0; half < halves_.size(); ++half) halves_[half].begin(half_steps_[half], result);
    }
    compiled_.pool.run(work_);
  }

 private:
  void work(size_t thread) {
    compiled_.schedule.keep_guesses(*compiled_.batch.step, compiled_.pool, thread);
    compiled_.pages.move_bytes(*compiled_.batch.step, *compiled_.batch.result, thread, compiled_.pool.size());
    compiled_.pool.barrier(thread);
    if (!is_halved_) return compiled_.schedule.run(compiled_.batch, compiled_.pool, thread);
    compiled_.schedule.run_halves(halves_, compiled_.batch, compiled_.exchanger, compiled_.pool, thread);
  }

  Compilation compiled_;
  ThreadPool::Work work_;
  size_t fewest_to_halve_;
  bool is_halved_ = false;
  std::array<Step, 2> half_steps_;
  std::array<Batch, 2> halves_;
};

}  // namespace
}  // namespace cpu

std::string_view default_cpu_instruction_set() {
  const char* named = std::getenv("YOKE_ISA");
  return cpu::kernels_for(named != nullptr ? named : "").name;
}

std::unique_ptr<Backend> make_cpu_backend(const Program& program, const WeightSource& weights,
                                          const BackendOptions& options, Group& group,
                                          std::string_view instruction_set) {
  return std::make_unique<cpu::CpuBackend>(program, weights, options, cpu::kernels_for(instruction_set), group);
}

}  // namespace yoke
