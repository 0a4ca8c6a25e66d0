#include "backends/cpu/schedule.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/exchanger.h"

namespace yoke::cpu {

void Worker::advance_exchange() const {
  if (exchanger != nullptr) exchanger->advance();
}

Buffer& Schedule::new_buffer(size_t rows, size_t row_bytes) {
  return buffers_.emplace_back(Buffer{{round_up(rows * row_bytes, kCacheLine)}, row_bytes});
}

void Schedule::require_scratch(size_t bytes) { scratch_bytes_ = std::max(scratch_bytes_, round_up(bytes, kCacheLine)); }

void Schedule::use_in_last_phase(const std::vector<Buffer*>& buffers) {
  for (Buffer* buffer : buffers) buffer->use_at(phases_.size() - 1);
}

void Schedule::add_row_task(Rows rows, const std::vector<Buffer*>& buffers, RowTask task) {
  if (phases_.empty() || phases_.back().task || phases_.back().rows != rows) phases_.push_back({rows});
  phases_.back().row_tasks.push_back(std::move(task));
  use_in_last_phase(buffers);
}

void Schedule::add_pool_task(Rows rows, const std::vector<Buffer*>& buffers, Task task) {
  phases_.push_back({rows, {}, std::move(task)});
  use_in_last_phase(buffers);
}

void Schedule::add_lone_task(Rows rows, const std::vector<Buffer*>& buffers, std::function<void()> task) {
  add_pool_task(rows, buffers, [task = std::move(task)](const Worker& worker) {
    if (worker.index == 0) task();
  });
}

void Schedule::add_exchange(Rows rows, const std::vector<Buffer*>& buffers, std::function<void()> task) {
  add_lone_task(rows, buffers, std::move(task));
  phases_.back().is_exchange = true;
}

void Schedule::announce(std::vector<Lookahead> first_reads) {
  phases_[std::exchange(last_announced_, phases_.size() - 1)].next_reads = std::move(first_reads);
}

void Schedule::end_part(ProgramPart part) { part_bounds_[static_cast<size_t>(part) + 1] = phases_.size(); }

std::span<const Schedule::Phase> Schedule::phases_of(ProgramPart part) const {
  const auto index = static_cast<size_t>(part);
  return {phases_.data() + part_bounds_[index], phases_.data() + part_bounds_[index + 1]};
}

void Schedule::allocate(size_t threads, bool may_halve) {
  std::vector<Tenancy*> all(buffers_.size());
  std::ranges::transform(buffers_, all.begin(), [](Buffer& buffer) { return &buffer; });
  const size_t bytes = assign_offsets(std::move(all));
  buffer_memory_ = {Mapping(bytes), Mapping(may_halve ? bytes : 0)};
  point_buffers_at(buffer_memory_[0]);
  scratch_memory_ = Mapping(threads * scratch_bytes_);
}

void Schedule::point_buffers_at(const Mapping& memory) {
  for (Buffer& buffer : buffers_) buffer.data = memory.data() + buffer.offset;
}

void Schedule::run(const Phase& phase, const Batch& batch, const Worker& worker) {
  const size_t rows = batch.count(phase.rows), threads = worker.pool.size();
  if (rows == 0) return;
  if (phase.task) {
    phase.task(worker);
  } else {
    // Rounding up gives a lone row to thread 0, which also exchanges it.
    const size_t end = divide_up(rows * (worker.index + 1), threads);
    for (size_t row = divide_up(rows * worker.index, threads); row < end; ++row) {
      for (const RowTask& task : phase.row_tasks) task(row, worker);
    }
  }
  if (!phase.next_reads.empty()) look_ahead_to(phase.next_reads[worker.index]);
  worker.pool.barrier(worker.index);
}

void Schedule::keep_guesses(const Step& step, ThreadPool& pool, size_t thread) const {
  if (step.kept_guesses.empty()) return;
  const Worker worker{pool, thread, scratch_memory_.data() + thread * scratch_bytes_};
  for (const Keeper& keeper : keepers_) {
    for (const KeptGuesses kept : step.kept_guesses) keeper(kept, worker);
  }
  pool.barrier(thread);
}

void Schedule::run(const Batch& batch, ThreadPool& pool, size_t thread) const {
  const Worker worker{pool, thread, scratch_memory_.data() + thread * scratch_bytes_};
  for (const Phase& phase : phases_of(batch.step->part)) run(phase, batch, worker);
}

void Schedule::run_halves(const std::array<Batch, 2>& halves, Batch& current, Exchanger& exchanger, ThreadPool& pool,
                          size_t thread) {
  const bool leads = thread == 0;
  const Worker worker{pool, thread, scratch_memory_.data() + thread * scratch_bytes_, leads ? &exchanger : nullptr};
  const std::span<const Phase> phases = phases_of(ProgramPart::model);
  for (auto first = phases.begin(); first != phases.end();) {
    const auto exchange = std::find_if(first, phases.end(), [](const Phase& phase) { return phase.is_exchange; });
    for (size_t half = 0; half < halves.size(); ++half) {
      if (leads) current = halves[half], point_buffers_at(buffer_memory_[half]);
      pool.barrier(thread);
      for (auto phase = first; phase != exchange; ++phase) {
        run(*phase, halves[half], worker);
        worker.advance_exchange();
      }
      if (leads) exchanger.finish();  // The other half's.
      if (exchange != phases.end()) run(*exchange, halves[half], worker);
    }
    first = exchange == phases.end() ? exchange : exchange + 1;
  }
  if (leads) exchanger.finish(), point_buffers_at(buffer_memory_[0]);
}

}  // namespace yoke::cpu
