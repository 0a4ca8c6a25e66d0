#include "backends/cpu/schedule.h"

#include <algorithm>

namespace yoke::cpu {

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

void Schedule::allocate(size_t threads) {
  std::vector<Tenancy*> all(buffers_.size());
  std::ranges::transform(buffers_, all.begin(), [](Buffer& buffer) { return &buffer; });
  buffer_memory_ = Mapping(assign_offsets(std::move(all)));
  for (Buffer& buffer : buffers_) buffer.data = buffer_memory_.data() + buffer.offset;
  scratch_memory_ = Mapping(threads * scratch_bytes_);
}

void Schedule::run(const Batch& batch, ThreadPool& pool, size_t thread) const {
  const Worker worker{pool, thread, scratch_memory_.data() + thread * scratch_bytes_};
  for (const Phase& phase : phases_) {
    const size_t rows = batch.count(phase.rows);
    if (rows == 0) continue;
    if (phase.task) {
      phase.task(worker);
    } else {
      // Rounding up gives a lone row to thread 0, which also exchanges it.
      const size_t end = divide_up(rows * (thread + 1), pool.size());
      for (size_t row = divide_up(rows * thread, pool.size()); row < end; ++row) {
        for (const RowTask& task : phase.row_tasks) task(row, worker);
      }
    }
    pool.barrier(thread);
  }
}

}  // namespace yoke::cpu
