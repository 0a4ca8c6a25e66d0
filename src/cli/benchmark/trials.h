// mlx_lm.benchmark's method, and its lines.
#pragma once

#include <vector>

#include "cli/benchmark/result.h"
#include "engine/engine.h"

namespace yoke::cli::benchmark {

struct Method {
  size_t trials = 5, delay_s = 0, share_of = 1;
  bool prints_lines = true;
  bool is_paced = false;  // By lines of standard input.
  bool reuses_prompt = false;
  bool wants_trace = false;  // Of the last trial.
  // A real prompt in place of random ones, and the tokens that end its reply.
  std::vector<TokenId> prompt, stop_tokens;
};

struct Trial {
  Timing timing;
  std::vector<Report> ranks;

  // On the ranks' common clock: the start of the first Step, the end of the prefill and the end of the last Step.
  std::array<double, kPhases + 1> boundaries() const;
};

// After one whole run to warm up. If that ends a real prompt's reply early, so do the trials, and `sizes` says where.
std::vector<Trial> run_trials(Engine& engine, Sizes& sizes, const Method& method);

// Fills in what the trials measured.
void add_figures(Result& result, const Deployment& deployment, std::span<const Trial> trials);

}  // namespace yoke::cli::benchmark
