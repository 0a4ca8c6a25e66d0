#include <memory>

#include "backends/cpu/compilation.h"

namespace yoke::cpu {

void compile(Compilation& c, std::span<const op::Linear> linears) {
  struct State {
    PreparedRows input;
    std::vector<Buffer*> outputs;
    std::vector<ProductJob> jobs;
  };
  Buffer* in = c[linears[0].in];
  const Rows rows = c.program[linears[0].in].rows;
  std::vector<const PackedMatrix*> matrices;
  for (const op::Linear& linear : linears) matrices.push_back(c[linear.weight]);
  const auto state =
      std::make_shared<State>(State{PreparedRows(c.schedule, c.most_rows(rows), matrices, c.multiplier)});
  for (const op::Linear& linear : linears) {
    state->outputs.push_back(c[linear.out]);
    state->jobs.push_back({.matrix = c[linear.weight], .input = &state->input, .bias = c[linear.bias]});
  }

  std::vector<Buffer*> buffers = state->input.buffers();
  buffers.push_back(in);
  c.schedule.add_row_task(rows, buffers, [&c, state, in, rows](size_t row, const Worker&) {
    const size_t tokens = c.batch.count(rows);
    state->input.set(row, in->row(row), tokens);
    // Written only when they change, so that in decode the other threads keep their cached copies.
    if (row != 0 || (state->jobs[0].tokens == tokens && state->jobs[0].out == state->outputs[0]->row(0))) return;
    for (size_t i = 0; i < state->jobs.size(); ++i) {
      state->jobs[i].tokens = tokens;
      state->jobs[i].out = state->outputs[i]->row(0);
    }
  });

  buffers.pop_back();
  buffers.insert(buffers.end(), state->outputs.begin(), state->outputs.end());
  c.schedule.add_pool_task(rows, buffers, [&c, state](const Worker& worker) { c.multiplier.run(state->jobs, worker); });
  c.schedule.announce(Multiplier::first_reads(state->jobs, c.pool.size()));
}

}  // namespace yoke::cpu
