#include "unit/cpu/comparison.h"

#include <gtest/gtest.h>

#include <cmath>

#include "oracle/oracle_backend.h"

namespace yoke {
namespace {

bool is_near(double found, double expected, double tolerance) {
  if (std::isnan(expected)) return std::isnan(found);
  if (std::isinf(expected)) return found == expected;
  return std::abs(found - expected) <= tolerance * std::max(1.0, std::abs(expected));
}

}  // namespace

Target oracle_target() { return {"the oracle", make_oracle_backend, true, 1}; }

Results run_script(const Target& target, const Program& program, const WeightSource& weights, const Script& script,
                   Group& group) {
  const auto backend = target.make(program, weights, {script.limits(), target.precise, target.threads}, group);
  Results results;
  StepResult reused;
  for (const Step& step : script.steps()) {
    backend->run(step, reused);
    results.push_back(reused);
  }
  return results;
}

Results run_script(const Target& target, const Program& program, const WeightSource& weights, const Script& script) {
  Group alone{GroupOptions()};
  alone.connect({alone.address()});
  return run_script(target, program, weights, script, alone);
}

void expect_results(const Target& target, const Results& found, const Results& expected, double fast_tolerance) {
  const double tolerance = target.precise ? kTight : fast_tolerance;
  ASSERT_EQ(found.size(), expected.size()) << target.name;
  for (size_t step = 0; step < expected.size(); ++step) {
    const std::string place = fmt::format("{}, step {}", target.name, step);
    const std::vector<float>&values = found[step].logits, &wanted = expected[step].logits;
    ASSERT_EQ(found[step].samples, expected[step].samples) << place;
    ASSERT_EQ(values.size(), wanted.size()) << place;
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (is_near(values[i], wanted[i], tolerance)) continue;
      FAIL() << fmt::format("{}: value {} of {} is {}; expected {} within {}", place, i, wanted.size(), values[i],
                            wanted[i], tolerance);
    }
  }
}

void expect_like_oracle(const Program& program, const WeightSource& weights, const Script& script,
                        double fast_tolerance) {
  const Results expected = run_script(oracle_target(), program, weights, script);
  for (const Target& target : targets()) {
    expect_results(target, run_script(target, program, weights, script), expected, fast_tolerance);
    if (testing::Test::HasFailure()) return;
  }
}

}  // namespace yoke
