#include "backends/cpu/schedule.h"

#include <algorithm>
#include <map>

namespace yoke::cpu {

Buffer& Schedule::new_buffer(size_t rows, size_t row_bytes) {
  return buffers_.emplace_back(Buffer{round_up(rows * row_bytes, kCacheLine), row_bytes});
}

void Schedule::require_scratch(size_t bytes) { scratch_bytes_ = std::max(scratch_bytes_, round_up(bytes, kCacheLine)); }

void Schedule::use_in_last_phase(const std::vector<Buffer*>& buffers) {
  for (Buffer* buffer : buffers) {
    buffer->last_phase = phases_.size() - 1;
    buffer->first_phase = std::min(buffer->first_phase, buffer->last_phase);
  }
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
  std::vector<Buffer*> by_birth;
  for (Buffer& buffer : buffers_) {
    if (buffer.first_phase != SIZE_MAX && buffer.bytes != 0) by_birth.push_back(&buffer);
  }
  std::ranges::stable_sort(by_birth, {}, &Buffer::first_phase);

  // Each buffer takes the lowest gap among those that are alive when it is born.
  std::map<size_t, const Buffer*> alive;
  std::vector<size_t> offsets;
  size_t total = 0;
  for (const Buffer* buffer : by_birth) {
    std::erase_if(alive, [&](const auto& entry) { return entry.second->last_phase < buffer->first_phase; });
    size_t offset = 0;
    for (const auto& [other_offset, other] : alive) {
      if (offset + buffer->bytes <= other_offset) break;
      offset = other_offset + other->bytes;
    }
    alive.emplace(offset, buffer);
    offsets.push_back(offset);
    total = std::max(total, offset + buffer->bytes);
  }
  buffer_memory_ = Mapping(total);
  for (size_t i = 0; i < by_birth.size(); ++i) by_birth[i]->data = buffer_memory_.data() + offsets[i];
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
