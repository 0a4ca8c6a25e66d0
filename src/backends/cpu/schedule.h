#pragma once

#include <array>
#include <deque>
#include <functional>
#include <vector>

#include "backends/cpu/batch.h"
#include "backends/cpu/mapping.h"
#include "backends/cpu/thread_pool.h"
#include "base/lookahead.h"
#include "program/arena.h"

namespace yoke::cpu {

class Exchanger;

// One thread's view of the pool.
struct Worker {
  ThreadPool& pool;
  size_t index;
  std::byte* scratch;              // Its own, aligned to a cache line, and good for one task.
  Exchanger* exchanger = nullptr;  // Thread 0's, in a halved Step.

  // Keeps the other half's exchange moving. A long task calls it between its pieces of work.
  void advance_exchange() const;
};

// Memory for a value or a temporary. Its address is known only once the schedule is complete.
struct Buffer : Tenancy {
  size_t row_bytes = 0;
  std::byte* data = nullptr;

  std::byte* row_data(size_t index) const { return data + index * row_bytes; }
  float* row(size_t index) const { return reinterpret_cast<float*>(row_data(index)); }
};

// A compiled Program: phases with a barrier after each, and buffers that share memory when their phases do not overlap.
//
// Neighbouring row tasks fuse into one phase, in which each thread takes some rows through all of them while they are
// in its cache.
class Schedule {
 public:
  using RowTask = std::function<void(size_t row, const Worker&)>;
  using Task = std::function<void(const Worker&)>;
  using Keeper = std::function<void(KeptGuesses kept, const Worker&)>;

  Buffer& new_buffer(size_t rows, size_t row_bytes);
  void require_scratch(size_t bytes);

  // A task is skipped in a Step without rows of its kind. `buffers` are all those that it reads or writes.
  void add_row_task(Rows rows, const std::vector<Buffer*>& buffers, RowTask task);
  // Runs on every thread, and may use the pool's barriers and claims.
  void add_pool_task(Rows rows, const std::vector<Buffer*>& buffers, Task task);
  // Runs on thread 0 alone, which owns the Group.
  void add_lone_task(Rows rows, const std::vector<Buffer*>& buffers, std::function<void()> task);
  // The same, for a task that ends by calling the Exchanger.
  void add_exchange(Rows rows, const std::vector<Buffer*>& buffers, std::function<void()> task);

  // What each thread reads first in the latest task. It fetches that while it waits, from the previous such task on.
  void announce(std::vector<Lookahead> first_reads);
  // Runs on every thread, with no barrier between one and the next.
  void add_keeper(Keeper keeper) { keepers_.push_back(std::move(keeper)); }
  // The tasks since the last call belong to this part.
  void end_part(ProgramPart part);

  void allocate(size_t threads, bool may_halve);
  // These are to be called on every thread of the pool.
  void keep_guesses(const Step& step, ThreadPool& pool, size_t thread) const;
  void run(const Batch& batch, ThreadPool& pool, size_t thread) const;
  // The halves take turns, each as far as its next exchange, and each with buffers of its own. `current`,
  // which the tasks read, is set to the one whose turn it is.
  void run_halves(const std::array<Batch, 2>& halves, Batch& current, Exchanger& exchanger, ThreadPool& pool,
                  size_t thread);

 private:
  struct Phase {
    Rows rows;
    std::vector<RowTask> row_tasks;
    Task task;
    bool is_exchange = false;
    std::vector<Lookahead> next_reads;  // For each thread, or none.
  };

  static void run(const Phase& phase, const Batch& batch, const Worker& worker);
  std::span<const Phase> phases_of(ProgramPart part) const;
  void point_buffers_at(const Mapping& memory);
  void use_in_last_phase(const std::vector<Buffer*>& buffers);

  std::vector<Phase> phases_;
  std::array<size_t, kProgramParts + 1> part_bounds_{};  // In phases.
  std::vector<Keeper> keepers_;
  std::deque<Buffer> buffers_;
  size_t scratch_bytes_ = 0, last_announced_ = 0;
  std::array<Mapping, 2> buffer_memory_;  // The second is for the second half of a Step.
  Mapping scratch_memory_;
};

}  // namespace yoke::cpu
