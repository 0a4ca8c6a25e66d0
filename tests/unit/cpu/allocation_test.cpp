#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <new>

#include "oracle/tiny_models.h"
#include "program/cost.h"
#include "unit/cpu/comparison.h"

namespace {
std::atomic<size_t> allocations = 0;
}  // namespace

[[gnu::noinline]] void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  allocations.fetch_add(1, std::memory_order_relaxed);
  return std::malloc(bytes);
}
[[gnu::noinline]] void* operator new(size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace yoke {
namespace {

// The prompts, and then decoding across a page boundary with each way to sample.
Script decoding(const RandomModel& tiny) {
  Script script(tiny.model->shape().vocabulary, ProgramCost(tiny.whole_program(), true).window());
  script.add({{0, 0, 126, Output::sample}, {1, 0, 1, Output::sample}});
  size_t position = 126;
  for (const Sampling& sampling :
       {Sampling(), Sampling{.temperature = 1}, Sampling{.temperature = 1, .top_k = 40},
        Sampling{.logit_bias = {{3, 1}}, .repetition_penalty = 2, .temperature = 1, .top_p = 0.9F, .min_p = 0.1F}}) {
    Step& step = script.add({{0, position, 1, Output::sample}, {1, position - 125, 1, Output::sample}});
    for (SequenceStep& sequence : step.sequences)
      sequence.sampling = sampling, sequence.conditions = {{.history = {1, 2, 2}}};
    ++position;
  }
  script.add({{0, position, 1, Output::sample}});
  return script;
}

TEST(Allocation, ADecodeStepAllocatesNothing) {
  Group alone{GroupOptions()};
  alone.connect({alone.address()});
  for (const std::string& config : tiny_configs()) {
    const RandomModel tiny(config, quantizations().back());
    const Script script = decoding(tiny);
    for (const Target& target : targets()) {
      const auto backend =
          target.make(tiny.whole_program(), *tiny.weights, {script.limits(), target.precise, target.threads}, alone);
      StepResult result;
      backend->run(script.steps()[0], result);
      ASSERT_GT(allocations.exchange(0), 0);
      for (const Step& step : std::span(script.steps()).subspan(1)) backend->run(step, result);
      ASSERT_EQ(allocations.load(), 0) << target.name << config;
    }
  }
}

}  // namespace
}  // namespace yoke
